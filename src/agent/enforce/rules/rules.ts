import type { Action, Chain } from "../../../protocol/chain.ts";
import type {
  Governed,
  KnownNode,
  ListedAllocation,
  LocalAllocation,
  ReleaseRow,
  Role,
} from "../../../protocol/set-schemas.ts";
import { SET_KEYS } from "../../../protocol/sets.ts";
import { canDrop } from "../../../protocol/without-zod.ts";

/** One of the node's sets. It is never changed in place, so a set that has not changed is the same object. */
export interface HeldSet {
  version: string;
  texts: readonly string[];
}

const NO_TEXTS: readonly string[] = [];
const parsedSets = new WeakMap<readonly string[], unknown[]>();
const joinedSets = new WeakMap<ListedAllocation[], { roles: Role[]; allocations: LocalAllocation[] }>();

/** The node's rules at one index, as the service has sent them. See protocol/sets.ts. */
export class Rules {
  /** Null for rules that can only be handed back and read by the gate: see saved-rules.ts. */
  readonly index: number | null;
  readonly sets: ReadonlyMap<string, HeldSet>;

  constructor(index: number | null, sets: ReadonlyMap<string, HeldSet>) {
    this.index = index;
    this.sets = sets;
  }

  get allocations(): LocalAllocation[] {
    const listed = this.#parsed<ListedAllocation>(SET_KEYS.allocations);
    const roles = this.#parsed<Role>(SET_KEYS.roles);
    const known = joinedSets.get(listed);
    if (known?.roles === roles) return known.allocations;
    const allocations = withRoles(listed, roles);
    joinedSets.set(listed, { roles, allocations });
    return allocations;
  }

  get governed(): Governed[] {
    return this.#parsed(SET_KEYS.governed);
  }

  get nodes(): KnownNode[] {
    return this.#parsed(SET_KEYS.nodes);
  }

  get releases(): ReleaseRow[] {
    return this.#parsed(SET_KEYS.releases);
  }

  get policies(): string[] {
    return this.#idsOf(SET_KEYS.policy).flatMap((key) => this.texts(SET_KEYS.policy(key)));
  }

  /** The classes whose members we know: those that have a peer here, and those that have denied this node. */
  get knownClasses(): string[] {
    return this.#idsOf(SET_KEYS.members);
  }

  /** Undefined until the node is among `nodes`. */
  tagOf(nodeId: string | null | undefined): string | undefined {
    return this.nodes.find(({ id }) => id === nodeId)?.tag;
  }

  /** Null for no class, which is open. */
  chain(classId: string | null): Chain | null {
    if (classId === null) return null;
    const [chain] = this.#parsed<Chain>(SET_KEYS.chain(classId));
    if (chain === undefined) throw new Error(`the rules lack the chain of the class ${classId}`);
    return chain;
  }

  texts(key: string): readonly string[] {
    return this.sets.get(key)?.texts ?? NO_TEXTS;
  }

  /** The local allocations that a chain's rules name as peers. */
  peersIn(chain: Chain): LocalAllocation[] {
    return namedBy(chain, ["allow", "deny", "pass"], this.allocations);
  }

  #idsOf(keyOf: (id: string) => string): string[] {
    const prefix = keyOf("");
    return [...this.sets.keys()].flatMap((key) => (key.startsWith(prefix) ? key.slice(prefix.length) : []));
  }

  #parsed<T>(key: string): T[] {
    const texts = this.texts(key);
    const parsed = parsedSets.get(texts) ?? texts.map((text): unknown => JSON.parse(text));
    parsedSets.set(texts, parsed);
    return parsed as T[];
  }
}

function withRoles(listed: ListedAllocation[], roles: Role[]): LocalAllocation[] {
  const byId = new Map(roles.map((each) => [each.role, each]));
  return listed.map((allocation) => {
    const role = byId.get(allocation.role);
    if (role === undefined) throw new Error(`the rules lack the role of the allocation ${allocation.id}`);
    return { ...allocation, ...role };
  });
}

/** Those of the allocations that a chain's rules with these actions name as peers. */
export function namedBy({ rules }: Chain, actions: Action[], allocations: LocalAllocation[]): LocalAllocation[] {
  const lists = new Set(rules.flatMap(({ peers, action }) => (actions.includes(action) ? peers : [])));
  return allocations.filter(({ peerOf }) => peerOf.some((id) => lists.has(id)));
}

/** The classes whose rules would let a local allocation through if they did not know who it is. */
export function classesDenying(
  allocation: LocalAllocation,
  rules: Rules,
): { chain: Chain; members: readonly string[] }[] {
  return (allocation.peerOf.length === 0 ? [] : rules.knownClasses).flatMap((id) => {
    const chain = rules.chain(id);
    const denies = chain !== null && canDrop(chain) && namedBy(chain, ["deny", "pass"], [allocation]).length > 0;
    return denies ? { chain, members: rules.texts(SET_KEYS.members(id)) } : [];
  });
}

export function ipsOf({ clusterScoped, nodeScoped }: Pick<LocalAllocation, "clusterScoped" | "nodeScoped">): string[] {
  return [...clusterScoped, ...nodeScoped];
}

/** Whether a policy governs it or names it as a peer, so that its start has rules to wait for. */
export function isConcerned(allocation: LocalAllocation | undefined): boolean {
  const { ingress, egress, peerOf = [], wouldBePeer } = allocation ?? {};
  return peerOf.length > 0 || Boolean(ingress ?? egress ?? wouldBePeer);
}

/** Whether other nodes may see it as this node. */
export function isBehindNode({ nodeScoped, onHost, masqueraded }: LocalAllocation): boolean {
  return onHost || masqueraded === true || nodeScoped.length > 0;
}
