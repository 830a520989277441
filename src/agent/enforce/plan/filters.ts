import { type Chain, type ChainRule, namesNode } from "../../../protocol/chain.ts";
import { covers, type LabelledPort, type Ports, resolvePorts } from "../../../protocol/ports.ts";
import { TRANSPORTS } from "../../../protocol/without-zod.ts";
import type { Rules } from "../rules/rules.ts";
import { type Filter, type FilterRule, type Match, membersOf, type NamedSet } from "../tables/builder.ts";
import type { Memo } from "./memo.ts";

// What turning a chain into the kernel's matches takes, in either direction. policy/evaluate.ts gives the same verdicts
// for `explain`.

export interface FilterContext {
  rules: Rules;
  ownTag: string | undefined;
  /** The node's own addresses. */
  node: string[];
  /** Addresses whose owner on this node has let go of them. They are in no set, before anyone else can have them. */
  vacated: ReadonlySet<string>;
  /** By allocation, the number of its tasks on the node's network. */
  numbers: ReadonlyMap<string, number>;
  memo: Memo;
}

/** A match, and its action where that is not its rule's. */
export type Outcome = Match & Partial<Pick<FilterRule, "action">>;

/** `first` are allowed before any rule has a say. */
export function filterOf(
  { rules }: Chain,
  first: Match[],
  translate: (rule: ChainRule, position: number) => Outcome[],
): Filter {
  const own = rules.flatMap((rule, position) => {
    const { tier, mode, action } = rule;
    const matches = translate(rule, position).filter(({ ports }) => ports?.length !== 0);
    return matches.map((match) => ({ tier, mode, action, ...match }));
  });
  return {
    rules: [...first.map((match) => ({ tier: "admin", mode: "enforce", action: "allow", ...match }) as const), ...own],
  };
}

/** A rule's matches for the peers that are the same in every table. */
export function rangeMatches({ any, ranges }: ChainRule, ports: Ports): Match[] {
  return any ? [{ ports }] : ranges.map((range) => ({ range, ports }));
}

/** A set that is small, and is made again only when its elements change. */
export function smallSet(name: string, elements: string[], { memo }: Pick<FilterContext, "memo">): NamedSet {
  return memo.get(name, [elements.join()], () => ({ name, members: membersOf(elements) }));
}

/** The nodes that a rule names by a pattern. */
export function nodesNamedBy(rule: ChainRule, { nodes }: Rules): Rules["nodes"] {
  return rule.nodes.length === 0 ? [] : nodes.filter(({ name }) => namesNode(rule, name));
}

/** What a rule says of one of a receiver's ports, for a chain that sees another port's number. */
export function portsAt(rule: ChainRule, port: number, declared: readonly LabelledPort[]): Ports {
  const ports = resolvePorts(rule.ports, declared);
  const protocols = TRANSPORTS.filter((protocol) => covers(ports, { protocol, port }));
  return ports && protocols.map((protocol) => ({ protocol, from: 0, to: 65_535 }));
}
