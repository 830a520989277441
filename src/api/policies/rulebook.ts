import { setImmediate } from "node:timers/promises";
import { Counter, type Registry } from "prom-client";
import type { Feed } from "../../feed/feed.ts";
import { compareText } from "../../model/record.ts";
import type { Cluster } from "../../policy/cluster.ts";
import { governedBy, planFor } from "../../policy/node-rules.ts";
import { type Policy, policyKey, type StoredPolicy } from "../../policy/policy.ts";
import type { Remembered } from "../../policy/rows.ts";
import { MultiMap } from "../../util/multimap.ts";

/** A piece of an answer, as JSON. */
interface Piece {
  json: string;
  digest: string;
}

/** One node's rules, ready to send. */
interface Rendered {
  digest: string;
  /** The members `allocations` and `guards`. */
  body: string;
  sets: Map<string, Piece>;
  endpointSets: Map<string, Piece>;
  policies: Piece[];
  /** Whether a receiver there waits for another node's guard. */
  awaiting: boolean;
}

interface Inputs {
  cluster: Cluster;
  rows: ReadonlyMap<string, StoredPolicy>;
}

/** What an agent says that it holds. */
export interface Held {
  version?: string | undefined;
  selectorsVersion?: string | undefined;
}

/** Each node's rules: made when they are asked for, and kept until a change concerns that node. */
export class Rulebook {
  readonly #planned: Counter;
  readonly #sent: Counter;
  readonly #feed: Feed;
  readonly #state: Inputs;
  readonly #rendered = new Map<string, Rendered>();
  readonly #lastSent = new Map<string, { version: string; rendered: Rendered }>();
  /** A set or a policy that many nodes share becomes JSON once. */
  readonly #pieces = new WeakMap<object, Piece>();
  #selectors: Piece | null = null;
  /** The index at which a policy or an enforcer, rather than an allocation, last concerned each node. */
  readonly #policyIndex = new Map<string, number>();
  #everyPolicyIndex = 0;
  #snapshotIndex = 0;
  readonly #waiters = new MultiMap<() => void>();
  readonly #toWake = new Set<string>();
  #waking = false;

  constructor(feed: Feed, state: Inputs, registry: Registry) {
    const counter = (name: string, help: string): Counter =>
      new Counter({ name: `allocwatch_policy_rules_${name}_total`, help, registers: [registry] });
    this.#planned = counter("planned", "Times that this replica has worked out a node's rules");
    this.#sent = counter("sent", "Answers in which this replica has given a node new rules");
    this.#feed = feed;
    this.#state = state;
  }

  /** Changes when the node's rules do. It depends on nothing else, so every replica gives the same. */
  version(nodeId: string): string {
    return `${this.#render(nodeId).digest}.${this.#selectorsPiece().digest}`;
  }

  /** The lowest index at which rules have all that the policies ask of the node. Later allocations do not count. */
  neededIndex(nodeId: string): number {
    return Math.max(this.#everyPolicyIndex, this.#policyIndex.get(nodeId) ?? 0);
  }

  /** Whether a node that has reported rules of this index and version enforces the policies as they are. */
  isSettled(nodeId: string, index: number | null, version: string | null): boolean {
    if (this.#render(nodeId).awaiting) return false;
    const needed = this.neededIndex(nodeId);
    // Rules can change and change back, so the version does not show that the node is past the ones in between.
    // It serves only for the changes that came before our snapshot, whose indexes we do not know.
    return (index ?? 0) >= needed || (needed <= this.#snapshotIndex && version === this.version(nodeId));
  }

  /** The JSON of `NodeRules`, without what the agent holds already. */
  answer(nodeId: string, held: Held, stale: boolean): string {
    const [rendered, version, selectors] = [this.#render(nodeId), this.version(nodeId), this.#selectorsPiece()];
    const last = this.#lastSent.get(nodeId);
    const had = held.version === version ? rendered : last?.version === held.version ? last?.rendered : undefined;
    this.#lastSent.set(nodeId, { version, rendered });
    if (held.version !== version) this.#sent.inc();

    const sets = (kind: "sets" | "endpointSets"): string => {
      const entries = [...rendered[kind]].map(
        ([id, { json, digest }]) => `${JSON.stringify(id)}:${had?.[kind].get(id)?.digest === digest ? "null" : json}`,
      );
      return `"${kind}":{${entries.join()}}`;
    };
    const members = [
      JSON.stringify({ index: this.#feed.index, version, stale, selectorsVersion: selectors.digest }).slice(1, -1),
      rendered.body,
      sets("sets"),
      sets("endpointSets"),
    ];
    if (had === undefined || digests(had.policies) !== digests(rendered.policies)) {
      members.push(`"policies":[${rendered.policies.map(({ json }) => json).join()}]`);
    }
    if (held.selectorsVersion !== selectors.digest) members.push(`"selectors":${selectors.json}`);
    return `{${members.join()}}\n`;
  }

  /** Calls `wake` when the node's rules may have changed, until the returned function is called. */
  listen(nodeId: string, wake: () => void): () => void {
    this.#waiters.add(nodeId, wake);
    return () => this.#waiters.delete(nodeId, wake);
  }

  recordsChanged(): void {
    void this.#wake();
  }

  /** Runs `change`, which applies changes of the feed's tables to the cluster. */
  aroundTables(change: () => void, ofPolicies: boolean): void {
    this.#takeConcerned();
    const selectors = this.#selectors?.digest;
    change();
    const index = this.#feed.index ?? 0;
    for (const nodeId of this.#takeConcerned()) this.#policyIndex.set(nodeId, index);
    if (ofPolicies) this.#selectors = null;
    if (this.#selectorsPiece().digest !== selectors) {
      this.#everyPolicyIndex = index;
      this.wakeAll();
    }
    void this.#wake();
  }

  wakeAll(): void {
    for (const nodeId of this.#waiters.keys()) this.#toWake.add(nodeId);
    void this.#wake();
  }

  /** The feed has a new snapshot. */
  forget(): void {
    for (const kept of [this.#rendered, this.#lastSent, this.#policyIndex]) kept.clear();
    this.#selectors = null;
    this.#snapshotIndex = this.#feed.index ?? 0;
  }

  #takeConcerned(): Set<string> {
    const concerned = this.#state.cluster.takeConcerned();
    for (const nodeId of concerned) {
      this.#rendered.delete(nodeId);
      if (this.#waiters.has(nodeId)) this.#toWake.add(nodeId);
      else if (this.#state.cluster.enforcers.get(nodeId) === undefined) this.#lastSent.delete(nodeId);
    }
    return concerned;
  }

  /** One node in each turn of the event loop, so that the feed and its readers never wait for more than one. */
  async #wake(): Promise<void> {
    if (this.#waking) return;
    this.#waking = true;
    await setImmediate();
    for (this.#takeConcerned(); this.#toWake.size > 0; this.#takeConcerned()) {
      const [nodeId = ""] = this.#toWake;
      this.#toWake.delete(nodeId);
      for (const wake of [...this.#waiters.get(nodeId)]) wake();
      await setImmediate();
    }
    this.#waking = false;
  }

  #render(nodeId: string): Rendered {
    this.#takeConcerned();
    let rendered = this.#rendered.get(nodeId);
    if (rendered !== undefined) return rendered;
    const { cluster } = this.#state;
    const { allocations, guards, awaited, ...plan } = planFor(cluster, nodeId);
    this.#planned.inc();
    const pieces = (sets: Map<string, readonly unknown[]>): Map<string, Piece> =>
      new Map(Array.from(sets, ([id, members]) => [id, this.#piece(members, () => members)]));
    const body = JSON.stringify({ allocations, guards }).slice(1, -1);
    const [sets, endpointSets] = [pieces(plan.sets), pieces(plan.endpointSets)];
    const policies = [...plan.policies]
      .sort((a, b) => compareText(policyKey(a), policyKey(b)))
      .map((policy) => this.#remembered(policy));
    const digest = cluster.digest(body + digests([...sets.values(), ...endpointSets.values(), ...policies]));
    rendered = { digest, body, sets, endpointSets, policies, awaiting: awaited.size > 0 };
    this.#rendered.set(nodeId, rendered);
    return rendered;
  }

  #remembered(policy: Policy): Piece {
    const createIndex = this.#state.rows.get(policyKey(policy))?.createIndex ?? 0;
    return this.#piece(policy, () => JSON.stringify({ createIndex, policy } satisfies Remembered));
  }

  #selectorsPiece(): Piece {
    this.#selectors ??= this.#piece({}, () => governedBy(this.#state.cluster.policies));
    return this.#selectors;
  }

  #piece(of: object, value: () => unknown): Piece {
    let piece = this.#pieces.get(of);
    if (piece === undefined) {
      const json = JSON.stringify(value());
      piece = { json, digest: this.#state.cluster.digest(json) };
      this.#pieces.set(of, piece);
    }
    return piece;
  }
}

function digests(pieces: Piece[]): string {
  return pieces.map(({ digest }) => digest).join();
}
