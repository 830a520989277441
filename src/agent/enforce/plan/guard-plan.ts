import { type Chain, namesNode } from "../../../protocol/chain.ts";
import { type Ports, resolvePorts } from "../../../protocol/ports.ts";
import type { LocalAllocation } from "../../../protocol/set-schemas.ts";
import { isAddress, readEndpoints, SET_KEYS } from "../../../protocol/sets.ts";
import { ipsOf, isBehindNode } from "../rules/rules.ts";
import type { Unconfirmed } from "../rules/unconfirmed.ts";
import { type Match, type Members, membersOf } from "../tables/builder.ts";
import { type Guard, type Guards, guardChainName, type Ways } from "../tables/guards.ts";
import { NOBODY } from "../tables/marks.ts";
import { type FilterContext, filterOf, rangeMatches, smallSet } from "./filters.ts";
import { type GuardFor, type Reachable, TargetFinder, type Targets, targetsOf, verdictMaps } from "./guard-targets.ts";
import { ingressFilter, type Receiver, sendersIn, strangersFilter } from "./ingress-filter.ts";

// Which connections the node's own table judges, and by which rules. tables/guards.ts says why it must.

export type LocalReceiver = Reachable & { receiver: Receiver };

export interface GuardContext extends FilterContext {
  unconfirmed: Unconfirmed;
  /** Whether an allocation's namespace has this address now. */
  holds(id: string, ip: string): boolean;
}

/** Of two receivers at one address the first counts. */
export function planGuards(local: LocalReceiver[], context: GuardContext): Omit<Guards, "hostNetwork"> {
  const { rules, unconfirmed, ownTag, memo } = context;
  const chains = new Map<string, Guard>();
  const all: Targets[] = [];
  const add = (targets: Targets, guardFor: GuardFor): void => {
    for (const { name, ports } of targets.guards) chains.set(name, guardFor(ports));
    all.push(targets);
  };

  const strangers = new Map<string, string>();
  for (const [i, { receiver, ...reachable }] of local.entries()) {
    const { chain } = receiver;
    const guardFor = (ports: Ports[]): Guard => ({
      ...ingressFilter({ ...receiver, addresses: [] }, ports, "node", context),
      remote: false,
      receiver: { id: receiver.id, addresses: receiver.addresses },
    });
    const inputs = [chain, JSON.stringify([receiver.id, reachable])];
    add(
      memo.get(`local ${i}`, inputs, () => targetsOf([new TargetFinder(chain).find(reachable, guardFor)])),
      guardFor,
    );
    if (!chain.rules.some(({ peers, nodes }) => peers !== null || nodes.length > 0)) continue;
    const ports = chain.rules.map((rule) => resolvePorts(rule.ports, reachable.declared));
    const guard = { ...strangersFilter(chain, ports, context), remote: false };
    const name = guardChainName(guard);
    chains.set(name, guard);
    for (const ip of reachable.addresses) if (!strangers.has(ip)) strangers.set(ip, `${ip} : jump ${name}`);
  }

  const ownName = rules.nodes.find(({ tag }) => tag === ownTag)?.name ?? "";
  const hasSenders = rules.allocations.some(isBehindNode);
  const inForce = rules.knownClasses.flatMap((key) => {
    const [chain, members] = [rules.chain(key), rules.texts(SET_KEYS.members(key))];
    const isNeeded =
      chain?.direction === "ingress" && (hasSenders || chain.rules.some((rule) => namesNode(rule, ownName)));
    return isNeeded ? { key, chain, members, peers: rules.allocations } : [];
  });
  const kept = unconfirmed.leftovers.flatMap((each, i) => (each.guarded ? { ...each, key: `leftover ${i}` } : []));
  for (const { key, chain, members, peers } of [...inForce, ...kept]) {
    const guardFor = remoteGuards(chain, peers, peers === rules.allocations ? "" : key, ownName, context);
    const finder = memo.get(`finder ${key}`, [chain, ownName], () => new TargetFinder(chain));
    const byMember = memo.map(`members ${key}`, [finder, ownTag], members, (text) => {
      const { node, addresses, ports } = readEndpoints(text);
      return node === ownTag ? [] : finder.find({ addresses, declared: ports, proxied: ports }, guardFor);
    });
    add(
      memo.get(`guard ${key}`, [byMember], () => targetsOf(byMember)),
      guardFor,
    );
  }

  const isGoverned = local.length > 0 || rules.allocations.some(({ ingress }) => ingress !== null);
  const ways = isGoverned ? knownWays([...strangers.values()], context) : null;
  return { chains, ...memo.get("guarded", all, () => verdictMaps(all)), ways };
}

/** Gives a chain's guard for these ports of each rule. It judges only senders here, so its sets hold no others. */
function remoteGuards(
  chain: Chain,
  allocations: LocalAllocation[],
  suffix: string,
  ownName: string,
  context: GuardContext,
): GuardFor {
  return (ports) => ({
    remote: true,
    ...filterOf(chain, [], (rule, i) => {
      const [{ peers, maxStaleMs }, onPorts] = [rule, ports[i] as Ports];
      const matches: Match[] = [];
      if (peers !== null) {
        const ips = allocations.flatMap((each) =>
          each.peerOf.includes(peers) ? ipsOf(each).filter((ip) => context.holds(each.id, ip)) : [],
        );
        matches.push({ addresses: smallSet(`senders ${peers} ${suffix}`, ips, context), maxStaleMs });
        matches.push({ senders: sendersIn(peers, context, allocations), maxStaleMs });
      }
      if (namesNode(rule, ownName))
        matches.push({ addresses: smallSet("node", context.node, context), senders: [NOBODY] });
      return [...matches.map((match) => ({ ...match, ports: onPorts })), ...rangeMatches(rule, onPorts)];
    }),
  });
}

function knownWays(strangers: string[], context: GuardContext): Ways {
  const { rules, ownTag, unconfirmed, memo } = context;
  const set = (name: string, elements: string[]): Members => smallSet(`ways ${name}`, elements, context).members;
  const addressesOf = (tags: string[]): string[] => {
    const wanted = new Set(tags);
    return rules.nodes.flatMap(({ tag, addresses }) => (wanted.has(tag) ? addresses : []));
  };
  const waiting = new Map<string, Set<string>>();
  for (const { ways = [], nodes } of unconfirmed.admissions) {
    for (const way of ways) waiting.set(way, new Set([...(waiting.get(way) ?? []), ...nodes]));
  }
  const unconfirmedWays = (ofAddress: boolean): string[] =>
    [...waiting].flatMap(([way, tags]) =>
      isAddress(way) !== ofAddress
        ? []
        : addressesOf([...tags]).flatMap((ip) =>
            !ofAddress || ip.includes(":") === way.includes(":") ? `${ip} . ${way}` : [],
          ),
    );
  const ports = rules.allocations.flatMap(({ ports }) =>
    ports.flatMap(({ hostIps, hostPort }) => hostIps.map((ip) => `${ip} . ${hostPort}`)),
  );
  return {
    otherNodes: memo.get("other nodes", [rules.nodes, ownTag], () =>
      membersOf(rules.nodes.flatMap(({ tag, addresses, off }) => (tag === ownTag || off ? [] : addresses))),
    ),
    knownAddresses: set(
      "addresses",
      rules.allocations.flatMap(({ clusterScoped }) => clusterScoped),
    ),
    knownPorts: set("ports", ports),
    unconfirmedAddresses: set("new addresses", unconfirmedWays(true)),
    unconfirmedPorts: set("new ports", unconfirmedWays(false)),
    strangers: set("strangers", strangers),
  };
}
