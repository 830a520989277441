import { parseCidr } from "../../../model/ip.ts";
import { type Chain, digest, type NftSet, type Table } from "../../../nftables/table.ts";
import type { AddressRange, Direction, Mode } from "../../../protocol/chain.ts";
import type { Ports } from "../../../protocol/ports.ts";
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

/** A set that rules name. Within one table, a name always stands for the same members. */
export interface NamedSet {
  name: string;
  members: Members;
}

/** One match that allows. With `maxStaleMs`, it stops once the agent has not been current for that long. */
export type FilterRule =
  | { addresses: NamedSet; ports: Ports; maxStaleMs: number | null }
  /** Its elements are `address . protocol . port`. */
  | { endpoints: NamedSet; maxStaleMs: number | null }
  | (AddressRange & { ports: Ports });

/** A chain, with its peers and labels resolved for one table. */
export interface Filter {
  mode: Mode;
  rules: FilterRule[];
}

export const CLOSED: Filter = { mode: "enforce", rules: [] };

/** Where a chain finds, in its packets, the address of the peer and the port of the receiver. */
export interface Fields {
  peer(family: Family): string;
  port: string;
}

export class TableBuilder implements Table {
  readonly sets = new Map<string, NftSet>();
  readonly chains = new Map<string, Chain>();

  /** Declares one of a pair of sets, whose type is an address and then `rest`. Gives the word for it in a rule. */
  set(name: string, { version, address }: Family, members: Members | null, rest = ""): string {
    this.sets.set(`${name}_v${version}`, {
      definition: `type ${address}${rest}`,
      elements: members?.[version] ?? null,
    });
    return `@${name}_v${version}`;
  }

  /** The rules that accept what a filter's rules allow. */
  allow(rules: FilterRule[], fields: Fields): string[] {
    return FAMILIES.flatMap((family) =>
      rules.flatMap((rule) => this.#matches(rule, family, fields)).map((match) => `${match} accept`),
    );
  }

  /** The rules that record a packet which nothing allowed. `when` leaves out those that are not worth it. */
  record(direction: Direction, mode: Mode, source: Fields["peer"], when: string): string[] {
    return FAMILIES.flatMap((family) => {
      const { name, rest } = denialSet(direction, mode, family.address);
      const update = `update ${this.set(name, family, null, rest)} { ${source(family)} . ${family.ip} daddr . meta l4proto`;
      return [
        `${when} meta l4proto { tcp, udp } ${update} . th dport counter }`,
        `${when} meta l4proto != { tcp, udp } ${update} . th dport & 0 counter }`,
      ];
    });
  }

  #matches(rule: FilterRule, family: Family, { peer, port }: Fields): string[] {
    if ("cidr" in rule) {
      const [range] = prefixOf(rule.cidr, family);
      if (range === undefined) return [];
      const except = rule.except.flatMap((cidr) => prefixOf(cidr, family)).map((each) => `${peer(family)} != ${each}`);
      return portMatches(rule.ports, family, port).map((ports) => [ports, peer(family), range, ...except].join(" "));
    }
    const current = this.#whileCurrent(rule.maxStaleMs);
    if ("addresses" in rule) {
      const set = this.set(`peers_${digest(rule.addresses.name)}`, family, rule.addresses.members);
      return portMatches(rule.ports, family, port).map((ports) => `${ports} ${peer(family)} ${set}${current}`);
    }
    const { name, members } = rule.endpoints;
    const set = this.set(`endpoints_${digest(name)}`, family, members, " . inet_proto . inet_service");
    return [`meta l4proto { tcp, udp } ${peer(family)} . meta l4proto . ${port} ${set}${current}`];
  }

  /** It must follow the match on the address: nft 1.1 refuses the other order. */
  #whileCurrent(maxStaleMs: number | null): string {
    if (maxStaleMs === null) return "";
    const { name, set } = leaseSet(maxStaleMs);
    this.sets.set(name, set);
    return ` meta nfproto @${name}`;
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
