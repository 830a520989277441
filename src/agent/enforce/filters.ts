import type { Chain, ChainRule } from "../../protocol/chain.ts";
import { covers, type LabelledPort, type Ports, resolvePorts } from "../../protocol/ports.ts";
import type { LocalAllocation } from "../../protocol/set-schemas.ts";
import { type Endpoints, isNodeTag, readEndpoints, SET_KEYS } from "../../protocol/sets.ts";
import type { Memo } from "./memo.ts";
import type { Rules } from "./rules.ts";
import { type Filter, type FilterRule, membersOf, type NamedSet, PROTOCOL_NUMBERS } from "./tables/builder.ts";

// Turns a chain into the matches of one allocation's table. policy/evaluate.ts makes the same ones for `explain`.

export interface FilterContext {
  rules: Rules;
  ownTag: string | undefined;
  /** Addresses whose owner on this node has let go of them. They are in no set, before anyone else can have them. */
  vacated: ReadonlySet<string>;
  memo: Memo;
}

/** `unadmitted` has the tags of the nodes that do not guard this receiver yet. */
export function ingressFilter(
  receiver: LocalAllocation,
  chain: Chain,
  unadmitted: ReadonlySet<string>,
  context: FilterContext,
): Filter {
  const { rules, ownTag, vacated, memo } = context;
  const sources = (id: string): NamedSet => {
    const texts = rules.texts(SET_KEYS.sources(id));
    const local = localPeers(id, rules).flatMap(({ nodeScoped }) => nodeScoped);
    const key = unadmitted.size === 0 ? `sources ${id}` : `sources ${id} ${receiver.id}`;
    return memo.get(key, [texts, rules.nodes, local.join(), [...vacated].join(), [...unadmitted].join()], () => {
      const tags = new Set(texts.filter((text) => isNodeTag(text) && text !== ownTag && !unadmitted.has(text)));
      const nodes =
        tags.size === 0 ? [] : rules.nodes.flatMap(({ tag, addresses }) => (tags.has(tag) ? addresses : []));
      const own = texts.concat(local).filter((text) => !isNodeTag(text) && !vacated.has(text));
      return { name: id, members: membersOf(own.concat(nodes)) };
    });
  };
  return filterOf(chain, (rule) => matchesOf(rule, resolvePorts(rule.ports, receiver.ports), sources));
}

export function egressFilter(chain: Chain, context: FilterContext): Filter {
  const { rules, vacated, memo } = context;
  const derived = (id: string, name: string, elementsOf: (peer: Endpoints) => string[]): NamedSet => {
    const texts = rules.texts(SET_KEYS.destinations(id));
    return memo.get(`destinations ${name}`, [texts, rules.allocations, [...vacated].join()], () => {
      const local = localPeers(id, rules).map(({ nodeScoped, ports }) => ({ node: "", addresses: nodeScoped, ports }));
      const peers = [...texts.map(readEndpoints), ...local];
      const elements = peers.flatMap((peer) =>
        elementsOf({ ...peer, addresses: peer.addresses.filter((ip) => !vacated.has(ip)) }),
      );
      return { name, members: membersOf(elements) };
    });
  };
  return filterOf(chain, (rule) => {
    // A label's number differs from one receiver to the next, so labels are in the set of endpoints alone.
    const byAddress = matchesOf(rule, resolvePorts(rule.ports, []), (id) =>
      derived(id, id, ({ addresses }) => addresses),
    );
    if (rule.peers === null) return byAddress;
    const name = `${rule.peers} ${JSON.stringify(rule.ports, (key, value: unknown) => (key === "line" ? undefined : value))}`;
    return [
      ...byAddress,
      { endpoints: derived(rule.peers, name, (peer) => allowedEndpoints(peer, rule)), maxStaleMs: rule.maxStaleMs },
    ];
  });
}

/** Where the ports that a rule allows answer, beside the numbered ones on the receiver's own addresses. */
function allowedEndpoints({ addresses, ports: declared }: Endpoints, rule: ChainRule): string[] {
  const [ports, numbered] = [resolvePorts(rule.ports, declared), resolvePorts(rule.ports, [])];
  return declared.flatMap(({ port, hostPort, hostIps: [hostIp] }) =>
    (["tcp", "udp"] as const).flatMap((protocol) => {
      if (!covers(ports, { protocol, port })) return [];
      const number = PROTOCOL_NUMBERS[protocol];
      const labelled = covers(numbered, { protocol, port }) ? [] : addresses.map((ip) => `${ip} . ${number} . ${port}`);
      return hostIp === undefined ? labelled : [`${hostIp} . ${number} . ${hostPort}`, ...labelled];
    }),
  );
}

export function filterOf(
  { mode, rules }: Chain,
  translate: (rule: ChainRule, position: number) => FilterRule[],
): Filter {
  return { mode, rules: rules.flatMap(translate) };
}

/** One rule's matches on these ports: its peers, and then its ranges. */
export function matchesOf(
  { peers, ranges, maxStaleMs }: Pick<ChainRule, "peers" | "ranges" | "maxStaleMs">,
  ports: Ports,
  addressesOf: (peersId: string) => NamedSet,
): FilterRule[] {
  if (ports?.length === 0) return [];
  const byPeers = peers === null ? [] : [{ addresses: addressesOf(peers), ports, maxStaleMs }];
  return [...byPeers, ...ranges.map((range) => ({ ...range, ports }))];
}

/** What a rule says of one of a receiver's ports, for a chain that sees another port's number. */
export function portsAt(rule: ChainRule, port: number, declared: readonly LabelledPort[]): Ports {
  const ports = resolvePorts(rule.ports, declared);
  const protocols = (["tcp", "udp"] as const).filter((protocol) => covers(ports, { protocol, port }));
  return ports && protocols.map((protocol) => ({ protocol, from: 0, to: 65_535 }));
}

function localPeers(peersId: string, rules: Rules): LocalAllocation[] {
  return rules.allocations.filter(({ peerOf }) => peerOf.includes(peersId));
}
