import { NONE } from "../../../model/intern.ts";
import type { Chain, ChainRule } from "../../../protocol/chain.ts";
import { covers, resolvePorts, type Transport } from "../../../protocol/ports.ts";
import type { LocalAllocation } from "../../../protocol/set-schemas.ts";
import { type Endpoints, nodeOfEndpoints, readEndpoints, SET_KEYS } from "../../../protocol/sets.ts";
import { TRANSPORTS } from "../../../protocol/without-zod.ts";
import { type Filter, type Match, membersOf, type NamedSet, PROTOCOL_NUMBERS } from "../tables/builder.ts";
import { type FilterContext, filterOf, nodesNamedBy, rangeMatches, smallSet } from "./filters.ts";

/** `addresses` are those of all of the sender's namespaces. */
export function egressFilter(
  sender: LocalAllocation,
  addresses: string[],
  chain: Chain,
  context: FilterContext,
): Filter {
  const { rules, node } = context;
  const ownPorts = mappedEndpoints(asEndpoints(sender, context), () => true);
  const first = [
    { addresses: smallSet(`own ${sender.id}`, addresses, context) },
    { endpoints: smallSet(`own ports ${sender.id}`, ownPorts, context) },
  ];
  return filterOf(chain, first, (rule) => {
    const { peers, mapped, maxStaleMs } = rule;
    // A label's number differs from one receiver to the next, so labels are in the sets of endpoints alone.
    const ports = resolvePorts(rule.ports, []);
    const ofPorts = JSON.stringify(rule.ports, (key, value: unknown) => (key === "line" ? undefined : value));
    const named = (list: string): NamedSet =>
      derived(list, `${rule.action} ${ofPorts}`, context, (peer) => endpointsNamed(peer, rule));
    const matches: Match[] = [];
    if (peers !== null) {
      matches.push({ addresses: derived(peers, "", context, (peer) => peer.addresses), ports, maxStaleMs });
      matches.push({ endpoints: named(peers), maxStaleMs });
    }
    if (rule.any && mapped !== null) {
      const others = derived(mapped, `not ${ofPorts}`, context, (peer) => {
        const own = resolvePorts(rule.ports, peer.ports);
        return mappedEndpoints(peer, (destination) => !covers(own, destination));
      });
      return [
        ...matches,
        { endpoints: named(mapped) },
        { ports, exceptEndpoints: others },
        ...rule.ranges.map((range) => ({ range, ports })),
      ];
    }
    // A node's address also leads to its allocations, which a rule for the node is not about.
    if (mapped !== null) {
      const ips = nodesNamedBy(rule, rules).flatMap((each) => (each.tag === context.ownTag ? node : each.addresses));
      const exceptEndpoints = derived(mapped, "all", context, (peer) => mappedEndpoints(peer, () => true));
      matches.push({
        addresses: smallSet(`nodes ${JSON.stringify(rule.nodes)}`, ips, context),
        exceptEndpoints,
        ports,
      });
    }
    if (rule.ownNode) {
      const local = rules.allocations.flatMap((each) => mappedEndpoints(asEndpoints(each, context), () => true));
      matches.push({
        addresses: smallSet("node", node, context),
        exceptEndpoints: smallSet("local ports", local, context),
        ports,
      });
    }
    return [...matches, ...rangeMatches(rule, ports)];
  });
}

/** A set that is made from each of a list's peers. */
function derived(
  listId: string,
  what: string,
  context: FilterContext,
  elementsOf: (peer: Endpoints) => string[],
): NamedSet {
  const { rules, vacated, ownTag, node, memo } = context;
  const [name, texts] = [`destinations ${listId} ${what}`, rules.texts(SET_KEYS.destinations(listId))];
  const remote = memo.map(`remote ${name}`, [ownTag], texts, (text) =>
    nodeOfEndpoints(text) === ownTag ? NONE : elementsOf(readEndpoints(text)),
  );
  return memo.get(name, [remote, rules.allocations, [...vacated].join(), node.join()], () => {
    const isOfAll = isMappedList(listId, context);
    const local = rules.allocations.filter(({ peerOf }) => isOfAll || peerOf.includes(listId));
    const elements = local.flatMap((each) => elementsOf(asEndpoints(each, context)));
    // `flat` takes five times as long.
    for (const ofPeer of remote) for (const element of ofPeer) elements.push(element);
    return { name, members: membersOf(elements) };
  });
}

function isMappedList(listId: string, { rules }: FilterContext): boolean {
  return rules.allocations.some(({ egress }) => rules.chain(egress)?.rules.some(({ mapped }) => mapped === listId));
}

/** Where this node's senders reach one of its allocations. They have more of the node's addresses to dial than others do. */
function asEndpoints(
  { clusterScoped, nodeScoped, ports, onHost }: LocalAllocation,
  { rules, ownTag, vacated, node, memo }: FilterContext,
): Endpoints {
  const all = [...clusterScoped, ...nodeScoped];
  const addresses = all.filter((ip) => !vacated.has(ip));
  const hasEnded = all.length > 0 && addresses.length === 0;
  const inner = memo.get("inner addresses", [rules.nodes, ownTag, node.join()], () => {
    const known = rules.nodes.find(({ tag }) => tag === ownTag)?.addresses ?? [];
    return node.filter((ip) => !known.includes(ip));
  });
  const reached = ports.map(({ exceptIps = [], ...port }) => {
    const more = port.hostIps.length === 0 ? [] : (onHost ? node : inner).filter((ip) => !exceptIps.includes(ip));
    return { ...port, hostIps: [...port.hostIps, ...more] };
  });
  return { node: "", addresses, ports: hasEnded ? [] : reached };
}

/** Where the ports that a rule names answer, beside the numbered ones on the receiver's own addresses. */
function endpointsNamed(peer: Endpoints, rule: ChainRule): string[] {
  const [ports, numbered] = [resolvePorts(rule.ports, peer.ports), resolvePorts(rule.ports, [])];
  const labelled = peer.ports.flatMap(({ port }) =>
    TRANSPORTS.filter((protocol) => covers(ports, { protocol, port }) && !covers(numbered, { protocol, port })).flatMap(
      (protocol) => peer.addresses.map((ip) => `${ip} . ${PROTOCOL_NUMBERS[protocol]} . ${port}`),
    ),
  );
  return [...mappedEndpoints(peer, (destination) => covers(ports, destination)), ...labelled];
}

/** The ports of its node that lead to those of a receiver's own for which `wanted` holds. */
function mappedEndpoints(
  { ports }: Endpoints,
  wanted: (own: { protocol: Transport; port: number }) => boolean,
): string[] {
  return ports.flatMap(({ port, hostPort, hostIps }) =>
    TRANSPORTS.filter((protocol) => wanted({ protocol, port })).flatMap((protocol) =>
      hostIps.map((ip) => `${ip} . ${PROTOCOL_NUMBERS[protocol]} . ${hostPort}`),
    ),
  );
}
