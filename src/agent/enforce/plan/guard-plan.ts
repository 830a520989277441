import { type Chain, namesNode } from "../../../protocol/chain.ts";
import { type Ports, resolvePorts } from "../../../protocol/ports.ts";
import type { LocalAllocation } from "../../../protocol/set-schemas.ts";
import { type DeclaredPort, isAddress, nodeOfEndpoints, readEndpoints, SET_KEYS } from "../../../protocol/sets.ts";
import { ipsOf, isBehindNode } from "../rules/rules.ts";
import type { Unconfirmed } from "../rules/unconfirmed.ts";
import { type Match, type Members, membersOf } from "../tables/builder.ts";
import { type Guard, type Guards, guardChainName, type Ways } from "../tables/guards.ts";
import { NOBODY } from "../tables/marks.ts";
import { type FilterContext, filterOf, portsAt, rangeMatches, smallSet } from "./filters.ts";
import { ingressFilter, type Receiver, sendersIn, strangersFilter } from "./ingress-filter.ts";

// Which connections the node's own table judges, and by which rules. tables/guards.ts says why it must.

/** The ways to a receiver on which it cannot tell who is calling. */
interface Reachable {
  addresses: string[];
  declared: DeclaredPort[];
  /** The ports of its node at which the guard sees it. */
  proxied: DeclaredPort[];
}

export type LocalReceiver = Reachable & { receiver: Receiver };

export interface GuardContext extends FilterContext {
  unconfirmed: Unconfirmed;
  /** Whether an allocation's namespace has this address now. */
  holds(id: string, ip: string): boolean;
}

/** The chain to which each address, and each `address . port`, leads. A chain is given as the ports of each rule. */
interface Targets {
  addresses: [key: string, chain: string][];
  ports: [key: string, chain: string][];
  portsByChain: Map<string, Ports[]>;
}

/** Of two receivers at one address the first counts. */
export function planGuards(local: LocalReceiver[], context: GuardContext): Omit<Guards, "hostNetwork"> {
  const { rules, unconfirmed, ownTag, memo } = context;
  const chains = new Map<string, Guard>();
  const all: Targets[] = [];
  const add = (targets: Targets, guardFor: (ports: Ports[]) => Guard): void => {
    for (const [name, ports] of targets.portsByChain) chains.set(name, guardFor(ports));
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
      memo.get(`local ${i}`, inputs, () => targetsOf(chain, [reachable], guardFor)),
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
    const make = (): Targets => {
      const remote = members.filter((text) => nodeOfEndpoints(text) !== ownTag).map(readEndpoints);
      return targetsOf(
        chain,
        remote.map(({ addresses, ports }) => ({ addresses, declared: ports, proxied: ports })),
        guardFor,
      );
    };
    add(memo.get(`guard ${key}`, [chain, members], make), guardFor);
  }

  const map = (kind: "addresses" | "ports"): Members =>
    memo.get(`guarded ${kind}`, all, () => {
      const first = new Map<string, string>();
      for (const targets of all)
        for (const [key, chain] of targets[kind]) if (!first.has(key)) first.set(key, `${key} : jump ${chain}`);
      return membersOf(first.values());
    });
  const isGoverned = local.length > 0 || rules.allocations.some(({ ingress }) => ingress !== null);
  const ways = isGoverned ? knownWays([...strangers.values()], context) : null;
  return { chains, addresses: map("addresses"), ports: map("ports"), ways };
}

/** Gives a chain's guard for these ports of each rule. It judges only senders here, so its sets hold no others. */
function remoteGuards(
  chain: Chain,
  allocations: LocalAllocation[],
  suffix: string,
  ownName: string,
  context: GuardContext,
): (ports: Ports[]) => Guard {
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

function targetsOf(chain: Chain, receivers: Reachable[], filterFor: (ports: Ports[]) => Guard): Targets {
  const targets: Targets = { addresses: [], ports: [], portsByChain: new Map() };
  const names = new Map<string, string>();
  const chainFor = (ports: Ports[]): string => {
    const key = JSON.stringify(ports);
    const name = names.get(key) ?? guardChainName(filterFor(ports));
    if (!names.has(key)) targets.portsByChain.set(name, ports);
    names.set(key, name);
    return name;
  };
  const labels = new Set(
    chain.rules.flatMap(({ ports }) => ports?.flatMap((each) => ("label" in each ? each.label : [])) ?? []),
  );
  let numbered: string | undefined;
  // Most receivers of a class listen on the same few ports.
  const byPort = new Map<string, string>();

  for (const { addresses, declared, proxied } of receivers) {
    const chainAt = (port: number): string => {
      const key = [
        port,
        ...declared
          .filter((each) => each.port === port)
          .flatMap(({ label, fronts }) => [label, fronts, declared.find((each) => each.port === fronts)?.label]),
      ].join();
      const name = byPort.get(key) ?? chainFor(chain.rules.map((rule) => portsAt(rule, port, declared)));
      byPort.set(key, name);
      return name;
    };
    for (const ip of addresses) {
      numbered ??= chainFor(chain.rules.map(({ ports }) => resolvePorts(ports, [])));
      targets.addresses.push([ip, numbered]);
      for (const { label, port, fronts } of declared)
        if (labels.has(label) || fronts !== undefined) targets.ports.push([`${ip} . ${port}`, chainAt(port)]);
    }
    for (const { port, hostPort, hostIps } of proxied)
      for (const ip of hostIps) targets.ports.push([`${ip} . ${hostPort}`, chainAt(port)]);
  }
  return targets;
}
