import type { Chain, ChainRule } from "../../../protocol/chain.ts";
import type { Ports } from "../../../protocol/ports.ts";
import type { KnownNode } from "../../../protocol/set-schemas.ts";
import { isNodeTag, SET_KEYS } from "../../../protocol/sets.ts";
import { type Filter, type Match, membersOf, type NamedSet } from "../tables/builder.ts";
import { INTERNAL, NOBODY } from "../tables/marks.ts";
import { type FilterContext, filterOf, nodesNamedBy, type Outcome, rangeMatches, smallSet } from "./filters.ts";

// A receiver sees another node's senders, and that node's own processes, as one address. It lets that address pass
// wherever any of them may, and the guard on that node decides which do.

/** A governed allocation on this node. */
export interface Receiver {
  id: string;
  chain: Chain;
  /** Of all of its namespaces. */
  addresses: string[];
  /** The tags of the nodes that do not guard it yet. They are allowed nothing for their peers. */
  unadmitted: ReadonlySet<string>;
  /** Those of them that are also denied whatever one of their senders is. */
  distrusted: ReadonlySet<string>;
}

/**
 * `ports` has those of each rule. Only the node's own table can tell the tasks on its network from its own processes, so
 * in an allocation's table both pass as the node.
 */
export function ingressFilter(
  receiver: Receiver,
  ports: Ports[],
  table: "own" | "node",
  context: FilterContext,
): Filter {
  const { id, chain, unadmitted, distrusted } = receiver;
  const { rules, numbers } = context;
  // In the node's table, receivers whose sets have the same names share their chain.
  const ownSet = (name: string, elements: string[]): NamedSet =>
    smallSet(table === "node" && elements.length === 0 ? "nobody" : `${name} ${id}`, elements, context);
  const among = (name: string, nodes: KnownNode[], tags: ReadonlySet<string>): NamedSet =>
    ownSet(name, tags.size === 0 ? [] : nodes.flatMap(({ tag, addresses }) => (tags.has(tag) ? addresses : [])));
  const exceptAddresses = among("unadmitted", rules.nodes, unadmitted);
  const first: Match[] = [{ addresses: ownSet("own", receiver.addresses) }];
  if (table === "node") {
    const own = numbers.get(id);
    // A guard sees a connection between two of its own tasks after that has been marked as internal.
    const senders = own ? [NOBODY, own, own + INTERNAL] : [NOBODY];
    first.push({ addresses: smallSet("node", context.node, context), senders });
  }

  return filterOf(chain, first, (rule, i) => {
    const [{ action, peers, maxStaleMs }, onPorts] = [rule, ports[i] as Ports];
    const matches: Outcome[] = [];
    if (peers !== null && table === "node") matches.push({ senders: sendersIn(peers, context), maxStaleMs });
    if (peers !== null) matches.push({ addresses: ownAddresses(peers, context), maxStaleMs });
    if (peers !== null || rule.nodes.length > 0) {
      const { nodes, addresses, unguarded } = nodesOf(rule, context);
      if (action !== "allow") {
        matches.push({ addresses: among(`distrusted ${i}`, nodes, distrusted), action: "deny" });
      }
      if (action === "deny" && rule.nodes.length > 0) matches.push({ addresses: unguarded });
      // With `maxStale` a rule for nodes stands, as one for a range does. The guard there ends its peers' access.
      if (action !== "deny") {
        matches.push({
          addresses,
          exceptAddresses,
          action: "allow",
          maxStaleMs: rule.nodes.length > 0 ? null : maxStaleMs,
        });
      }
    }
    return [...matches.map((match) => ({ ...match, ports: onPorts })), ...rangeMatches(rule, onPorts)];
  });
}

/** For another node's senders that come by a way which that node does not guard. Any of them may be the worst. */
export function strangersFilter(chain: Chain, ports: Ports[], context: FilterContext): Filter {
  return filterOf(chain, [], (rule, i) => {
    const mayDeny = rule.action !== "allow" && (rule.peers !== null || rule.nodes.length > 0);
    const onPorts = ports[i] as Ports;
    const denied: Outcome[] = mayDeny
      ? [{ addresses: nodesOf(rule, context).addresses, ports: onPorts, action: "deny" }]
      : [];
    return [...denied, ...rangeMatches(rule, onPorts)];
  });
}

export function sendersIn(listId: string, { rules, numbers }: FilterContext, among = rules.allocations): number[] {
  return among.flatMap(({ id, peerOf }) => (peerOf.includes(listId) && numbers.get(id)) || []).sort((a, b) => a - b);
}

/** Of the peers that a receiver sees as themselves. */
function ownAddresses(listId: string, { rules, vacated, memo }: FilterContext): NamedSet {
  const texts = rules.texts(SET_KEYS.sources(listId));
  const local = memo.get(`local ${listId}`, [rules.allocations], () =>
    rules.allocations.flatMap(({ peerOf, nodeScoped }) => (peerOf.includes(listId) ? nodeScoped : [])),
  );
  return memo.get(`sources ${listId}`, [texts, local.join(), [...vacated].join()], () => ({
    name: `sources ${listId}`,
    members: membersOf(texts.concat(local).filter((text) => !isNodeTag(text) && !vacated.has(text))),
  }));
}

/** The other nodes that a rule names, or behind which it has a peer. `unguarded` are those with no agent that enforces. */
function nodesOf(
  rule: ChainRule,
  { rules, ownTag, memo }: FilterContext,
): { nodes: KnownNode[]; addresses: NamedSet; unguarded: NamedSet } {
  const texts = rules.texts(SET_KEYS.sources(rule.peers ?? ""));
  const name = `nodes ${rule.action} ${JSON.stringify([rule.peers, rule.nodes])}`;
  return memo.get(name, [texts, rules.nodes, ownTag], () => {
    const named = nodesNamedBy(rule, rules);
    const tags = new Set([...texts.filter(isNodeTag), ...named.map(({ tag }) => tag)]);
    const nodes = rules.nodes.filter(({ tag, off }) => tags.has(tag) && tag !== ownTag && !off);
    const set = (key: string, of: KnownNode[]): NamedSet => ({
      name: key,
      members: membersOf(of.flatMap(({ addresses }) => addresses)),
    });
    return {
      nodes,
      addresses: set(name, nodes),
      unguarded: set(
        `unguarded ${name}`,
        named.filter(({ off }) => off),
      ),
    };
  });
}
