import { parseCidr } from "../../../model/ip.ts";
import { type Chain, digest, type NftSet, type Table } from "../../../nftables/table.ts";
import type { Direction, Filter, Ports, Rule } from "../../../protocol/node-rules.ts";
import { denialSet } from "./denials.ts";
import { leaseSet } from "./leases.ts";

// What the table in an allocation's namespace and the node's table of guards have in common.

export const FAMILIES = [
  { version: 4, ip: "ip", address: "ipv4_addr", icmp: 1 },
  { version: 6, ip: "ip6", address: "ipv6_addr", icmp: 58 },
] as const;
export type Family = (typeof FAMILIES)[number];

/** Names in a set would have to be looked up in /etc/protocols, which a container may lack. */
export const PROTOCOL_NUMBERS = { tcp: 6, udp: 17 } as const;

/** The elements of a pair of sets, one for each IP version. Each element starts with an address. */
export type Members = Record<4 | 6, ReadonlySet<string>>;

/** `familyOf` would need the address cut out of each element first, which is slow for a large set. */
const STARTS_WITH_IPV6 = /^[^. ]*:/;

export function membersOf(elements: Iterable<string>): Members {
  const members = { 4: new Set<string>(), 6: new Set<string>() };
  for (const element of elements) members[STARTS_WITH_IPV6.test(element) ? 6 : 4].add(element);
  return members;
}

/** The members of the sets that rules name. */
export interface PeerSets {
  addresses(key: string): Members;
  endpoints(key: string): Members;
}

/** Where a chain finds, in its packets, the address of the peer and the port of the receiver. */
export interface Fields {
  peer(family: Family): string;
  port: string;
}

export class TableBuilder implements Table {
  readonly sets = new Map<string, NftSet>();
  readonly chains = new Map<string, Chain>();
  readonly #peers: PeerSets;

  constructor(peers: PeerSets) {
    this.#peers = peers;
  }

  /** Declares one of a pair of sets, whose type is an address and then `rest`. Gives the word for it in a rule. */
  set(name: string, { version, address }: Family, members: Members | null, rest = ""): string {
    this.sets.set(`${name}_v${version}`, {
      definition: `type ${address}${rest}`,
      elements: members?.[version] ?? null,
    });
    return `@${name}_v${version}`;
  }

  /** The rules that accept what a filter's rules allow. */
  allow(rules: Rule[], fields: Fields): string[] {
    return FAMILIES.flatMap((family) =>
      rules.flatMap((rule) => this.#matches(rule, family, fields)).map((match) => `${match} accept`),
    );
  }

  /** The rules that record a packet which nothing allowed. `when` leaves out those that are not worth it. */
  record(direction: Direction, mode: Filter["mode"], source: Fields["peer"], when: string): string[] {
    return FAMILIES.flatMap((family) => {
      const { name, rest } = denialSet(direction, mode, family.address);
      const update = `update ${this.set(name, family, null, rest)} { ${source(family)} . ${family.ip} daddr . meta l4proto`;
      return [
        `${when} meta l4proto { tcp, udp } ${update} . th dport counter }`,
        `${when} meta l4proto != { tcp, udp } ${update} . th dport & 0 counter }`,
      ];
    });
  }

  #matches(rule: Rule, family: Family, { peer, port }: Fields): string[] {
    if ("cidr" in rule) {
      const [range] = prefixOf(rule.cidr, family);
      if (range === undefined) return [];
      const except = rule.except.flatMap((cidr) => prefixOf(cidr, family)).map((each) => `${peer(family)} != ${each}`);
      return portMatches(rule.ports, family, port).map((ports) => [ports, peer(family), range, ...except].join(" "));
    }
    const current = this.#whileCurrent(rule.maxStaleMs);
    if ("set" in rule) {
      const set = this.set(`peers_${digest(rule.set)}`, family, this.#peers.addresses(rule.set));
      return portMatches(rule.ports, family, port).map((ports) => `${current}${ports} ${peer(family)} ${set}`);
    }
    const members = this.#peers.endpoints(rule.endpointSet);
    const set = this.set(`endpoints_${digest(rule.endpointSet)}`, family, members, " . inet_proto . inet_service");
    return [`${current}meta l4proto { tcp, udp } ${peer(family)} . meta l4proto . ${port} ${set}`];
  }

  #whileCurrent(maxStaleMs: number | null): string {
    if (maxStaleMs === null) return "";
    const { name, set } = leaseSet(maxStaleMs);
    this.sets.set(name, set);
    return `meta nfproto @${name} `;
  }
}

/** One match for each protocol. */
function portMatches(ports: Ports, family: Family, port: string): string[] {
  if (ports === null) return [""];
  return [...new Set(ports.map(({ protocol }) => protocol))].map((protocol) => {
    if (protocol === "icmp") return `meta l4proto ${family.icmp}`;
    const ranges = ports
      .flatMap((each) => (each.protocol === protocol ? each : []))
      .map(({ from, to }) => (from === to ? from : `${from}-${to}`));
    return `meta l4proto ${protocol} ${port} { ${ranges.join(", ")} }`;
  });
}

/** The range in our own spelling, if it is of this family. */
function prefixOf(text: string, { version }: Family): [string] | [] {
  const cidr = parseCidr(text);
  return cidr?.[0].kind() === `ipv${version}` ? [`${cidr[0].toString()}/${cidr[1]}`] : [];
}
