import { type AddressRange, type Chain, inRanges, masqueradeAddresses } from "../../protocol/chain.ts";
import { type Ports, resolvePorts } from "../../protocol/ports.ts";
import type { LocalAllocation } from "../../protocol/set-schemas.ts";
import { type DeclaredPort, nodeOfEndpoints, readEndpoints, SET_KEYS } from "../../protocol/sets.ts";
import { filterOf, matchesOf, portsAt } from "./filters.ts";
import type { Memo } from "./memo.ts";
import type { Rules } from "./rules.ts";
import { type Filter, type Members, membersOf, type NamedSet } from "./tables/builder.ts";
import { type Guards, guardChainName } from "./tables/guards.ts";
import type { Leftover } from "./unconfirmed.ts";

// Which connections the node's own table judges, and by which rules. tables/guards.ts says why it must.

/** A governed allocation on this node, and the ways to it on which its own table cannot tell who is calling. */
export interface LocalReceiver {
  chain: Chain;
  addresses: string[];
  declared: DeclaredPort[];
  /** The ports that a proxy on the node passes on. */
  proxied: DeclaredPort[];
}

export interface GuardContext {
  rules: Rules;
  leftovers: Leftover[];
  ownTag: string | undefined;
  /** Whether an allocation's namespace has this address now. */
  holds(id: string, ip: string): boolean;
  memo: Memo;
}

/** The chain to which each address, and each `address . port`, leads. A chain is given as the ports of each rule. */
interface Targets {
  addresses: [key: string, chain: string][];
  ports: [key: string, chain: string][];
  portsByChain: Map<string, Ports[]>;
}

/** Null if there is nothing to guard. Of two receivers at one address the first counts. */
export function planGuards(local: LocalReceiver[], context: GuardContext): Guards | null {
  const { rules, leftovers, ownTag, memo } = context;
  const chains = new Map<string, Filter>();
  const all: Targets[] = [];
  const add = (targets: Targets, filterFor: (ports: Ports[]) => Filter): void => {
    for (const [name, ports] of targets.portsByChain) chains.set(name, filterFor(ports));
    all.push(targets);
  };

  for (const [i, { chain, addresses, declared, proxied }] of local.entries()) {
    const filterFor = guardFilters(chain, rules.allocations, "", (ranges) => ranges, context);
    const inputs = [chain, JSON.stringify([addresses, declared, proxied])];
    add(
      memo.get(`local ${i}`, inputs, () => targetsOf(chain, [{ addresses, declared, proxied }], filterFor)),
      filterFor,
    );
  }

  const nodeAddress = rules.allocations[0]?.nodeAddress ?? null;
  const reported = rules.nodes.find(({ tag }) => tag === ownTag)?.addresses ?? [];
  /** A range that holds this node's address allows all who are behind it. */
  const asThisNode = (ranges: AddressRange[]): AddressRange[] =>
    ([4, 6] as const).flatMap((family) => {
      const seenAs = masqueradeAddresses(nodeAddress, reported, family);
      const holdsNode = seenAs.length > 0 && seenAs.every((ip) => inRanges(ip, ranges));
      return holdsNode ? { cidr: family === 4 ? "0.0.0.0/0" : "::/0", except: [] } : [];
    });
  const hasSenders = rules.allocations.some(({ nodeScoped }) => nodeScoped.length > 0);
  const inForce = (hasSenders ? rules.knownClasses : []).flatMap((key) => {
    const chain = rules.chain(key);
    const members = rules.texts(SET_KEYS.members(key));
    return chain?.direction === "ingress" ? { key, chain, members, peers: rules.allocations, suffix: "" } : [];
  });
  const kept = leftovers.flatMap((each, i) =>
    each.guarded ? { ...each, key: `leftover ${i}`, suffix: ` leftover ${i}` } : [],
  );
  for (const { key, chain, members, peers, suffix } of [...inForce, ...kept]) {
    const filterFor = guardFilters(chain, peers, suffix, asThisNode, context);
    const make = (): Targets => {
      const remote = members.filter((text) => nodeOfEndpoints(text) !== ownTag).map(readEndpoints);
      return targetsOf(
        chain,
        remote.map(({ addresses, ports }) => ({ addresses, declared: ports, proxied: ports })),
        filterFor,
      );
    };
    add(memo.get(`guard ${key}`, [chain, members, nodeAddress, reported.join()], make), filterFor);
  }

  if (chains.size === 0) return null;
  const map = (kind: "addresses" | "ports"): Members =>
    memo.get(`guarded ${kind}`, all, () => {
      const first = new Map<string, string>();
      for (const targets of all)
        for (const [key, chain] of targets[kind]) if (!first.has(key)) first.set(key, `${key} : jump ${chain}`);
      return membersOf(first.values());
    });
  return { chains, addresses: map("addresses"), ports: map("ports") };
}

/** Gives the chain's filter for these ports of each rule. A guard judges only senders here, so its sets hold no others. */
function guardFilters(
  chain: Chain,
  allocations: LocalAllocation[],
  suffix: string,
  rangesFor: (ranges: AddressRange[]) => AddressRange[],
  { holds, memo }: GuardContext,
): (ports: Ports[]) => Filter {
  const senders = (peersId: string): NamedSet => {
    const peers = allocations.filter(({ peerOf }) => peerOf.includes(peersId));
    const ips = peers.flatMap(({ id, clusterScoped, nodeScoped }) =>
      [...clusterScoped, ...nodeScoped].filter((ip) => holds(id, ip)),
    );
    const name = peersId + suffix;
    return memo.get(`senders ${name}`, [ips.join()], () => ({ name, members: membersOf(ips) }));
  };
  return (ports) =>
    filterOf(chain, (rule, i) => matchesOf({ ...rule, ranges: rangesFor(rule.ranges) }, ports[i] as Ports, senders));
}

function targetsOf(
  chain: Chain,
  receivers: Omit<LocalReceiver, "chain">[],
  filterFor: (ports: Ports[]) => Filter,
): Targets {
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
      const key = [port, ...declared.filter((each) => each.port === port).map(({ label }) => label)].join();
      const name = byPort.get(key) ?? chainFor(chain.rules.map((rule) => portsAt(rule, port, declared)));
      byPort.set(key, name);
      return name;
    };
    for (const ip of addresses) {
      numbered ??= chainFor(chain.rules.map(({ ports }) => resolvePorts(ports, [])));
      targets.addresses.push([ip, numbered]);
      for (const { label, port } of declared)
        if (labels.has(label)) targets.ports.push([`${ip} . ${port}`, chainAt(port)]);
    }
    for (const { port, hostPort, hostIps } of proxied)
      for (const ip of hostIps) targets.ports.push([`${ip} . ${hostPort}`, chainAt(port)]);
  }
  return targets;
}
