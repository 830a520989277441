import { parseCidr } from "../../../model/ip.ts";
import { type Chain, digest, type NftSet, type Table } from "../../../nftables/table.ts";
import type { Action, AddressRange, Direction, Mode, Tier } from "../../../protocol/chain.ts";
import type { Ports } from "../../../protocol/ports.ts";
import { TIERS } from "../../../protocol/without-zod.ts";
import { denialSets, TOO_MANY_PORTS } from "./denials.ts";
import { leaseSet } from "./leases.ts";
import { SENDER, senderMark } from "./marks.ts";

// What the table in an allocation's namespace and the node's own table have in common.

export const FAMILIES = [
  { version: 4, ip: "ip", address: "ipv4_addr", icmp: 1 },
  { version: 6, ip: "ip6", address: "ipv6_addr", icmp: 58 },
] as const;
export type Family = (typeof FAMILIES)[number];

/** Names in a set would have to be looked up in /etc/protocols, which a container may lack. */
export const PROTOCOL_NUMBERS = { tcp: 6, udp: 17, sctp: 132 } as const;
const PORTED = `{ ${Object.values(PROTOCOL_NUMBERS).join(", ")} }`;
export const HAS_PORTS = `meta l4proto ${PORTED}`;

/**
 * The elements of a pair of sets, one for each IP version. Each element starts with an address. It is a function so that
 * nothing which compares or names rules looks into a large set: two are equal only if they are the very same.
 */
export type Members = (version: 4 | 6) => readonly string[];

/** `familyOf` would need the address cut out of each element first, which is slow for a large set. */
const STARTS_WITH_IPV6 = /^[^. ]*:/;

export function membersOf(elements: readonly string[]): Members {
  const members: Record<4 | 6, string[]> = { 4: [], 6: [] };
  for (const element of elements) members[STARTS_WITH_IPV6.test(element) ? 6 : 4].push(element);
  return (version) => members[version];
}

/** A set that rules name. Within one table, a name always stands for the same members. */
export interface NamedSet {
  name: string;
  members: Members;
}

/** What the other end of a connection must be. All that is given must hold, so `{}` is anyone. */
export interface Match {
  addresses?: NamedSet;
  exceptAddresses?: NamedSet;
  /** The elements of these two are `address . protocol . port`. */
  endpoints?: NamedSet;
  exceptEndpoints?: NamedSet;
  range?: AddressRange;
  /** The numbers of senders on the node's own network: see marks.ts. */
  senders?: number[];
  ports?: Ports;
  /** It stops matching once the agent has not been current for this long. */
  maxStaleMs?: number | null;
}

export interface FilterRule extends Match {
  tier: Tier;
  mode: Mode;
  action: Action;
}

/** A chain, with its peers and labels resolved for one table. What no rule decides is allowed. */
export interface Filter {
  rules: FilterRule[];
}

export const CLOSED: Filter = { rules: [{ tier: "team", mode: "enforce", action: "deny" }] };

/** Where a chain finds things in its packets, and what it does with them. */
export interface Judging {
  peer(family: Family): string;
  /** The address that a range is held against, if that is another. */
  rangePeer?(family: Family): string;
  /** The receiver's. */
  port: string;
  /** The rules that note a denied packet. */
  record(mode: Mode): string[];
  /** The verdict for an allowed packet. */
  allowed: string;
}

/** What tells denied packets apart, and the condition that leaves out those which are not worth noting. */
export interface Recording {
  when: string;
  source(family: Family): string;
  destination(family: Family): string;
  /** For TCP, UDP and SCTP. */
  port: string;
  /** Whether the number of a sender on the node's own network is noted too. */
  sender: boolean;
}

export class TableBuilder implements Table {
  readonly sets = new Map<string, NftSet>();
  readonly chains = new Map<string, Chain>();

  /** Declares one of a pair of sets, whose type is an address and then `rest`. Gives the word for it in a rule. */
  set(name: string, { version, address }: Family, members: Members | null, rest = "", onlyAllows = false): string {
    const [key, definition] = [`${name}_v${version}`, `type ${address}${rest}`];
    const elsewhere = this.sets.get(key)?.onlyAllows ?? true;
    this.sets.set(key, { definition, elements: members?.(version) ?? null, onlyAllows: onlyAllows && elsewhere });
    return `@${key}`;
  }

  /** Declares a chain that gives a filter's verdict. The rules in audit get their turn once the others have allowed. */
  judge(name: string, { rules }: Filter, judging: Judging): void {
    const denied = (mode: Mode): string => {
      // Dropped and not rejected, so that a client whose rule is on its way gets through with its next try.
      this.chains.set(`${name}_${mode}_denied`, {
        rules: [...judging.record(mode), mode === "enforce" ? "drop" : "accept"],
      });
      return `goto ${name}_${mode}_denied`;
    };
    const enforced = rules.filter(({ mode }) => mode === "enforce");
    const audits = enforced.length < rules.length;
    if (audits) this.#tiers(`${name}_trial`, rules, judging, () => denied("audit"));
    this.#tiers(name, enforced, audits ? { ...judging, allowed: `goto ${name}_trial` } : judging, () =>
      denied("enforce"),
    );
  }

  record(direction: Direction, mode: Mode, { when, source, destination, port, sender }: Recording): string[] {
    return FAMILIES.flatMap((family) => {
      const sets = denialSets(direction, mode, family.address, sender);
      const [ports, portless, rates] = [sets.ports, sets.portless, sets.rates].map(([name, rest]) =>
        this.set(name, family, null, rest),
      );
      const number = sender ? ` . ${SENDER}` : "";
      const key = (at: string): string => `${source(family)} . ${destination(family)} . meta l4proto . ${at}${number}`;
      const [byPort, withoutPort] = [
        `update ${ports} { ${key(port)} counter }`,
        `update ${portless} { ${key("th dport & 0")} counter }`,
      ];
      const verdict = mode === "enforce" ? "drop" : "accept";
      // A table in an allocation's namespace has one sender, so there each destination has a rate of its own.
      const peer = direction === "egress" && !sender ? destination(family) : source(family);
      return [
        // The lookup is inverted because one that finds an element also adds to its counter.
        `${when} ${HAS_PORTS} ${key(port)} != ${ports} update ${rates} { ${peer}${number} ${TOO_MANY_PORTS} } ${withoutPort} ${verdict}`,
        `${when} ${HAS_PORTS} ${byPort} ${verdict}`,
        `${when} ${withoutPort}`,
      ];
    });
  }

  #tiers(name: string, rules: FilterRule[], judging: Judging, denied: () => string): void {
    let lines = [judging.allowed];
    for (const tier of TIERS.toReversed()) {
      const own = rules.filter((rule) => rule.tier === tier);
      const next = `${name}_after_${tier}`;
      if (own.some(({ action }) => action === "pass")) {
        this.chains.set(next, { rules: lines });
        lines = [`goto ${next}`];
      }
      const ownLines = own.flatMap((rule) => {
        const verdict = rule.action === "allow" ? judging.allowed : rule.action === "deny" ? denied() : `goto ${next}`;
        const matches = new Set(FAMILIES.flatMap((family) => this.#matches(rule, family, judging)));
        return Array.from(matches, (match) => `${match} ${verdict}`.trim());
      });
      lines = [...ownLines, ...lines];
    }
    this.chains.set(name, { rules: lines });
  }

  #matches(rule: FilterRule, family: Family, { peer, rangePeer = peer, port }: Judging): string[] {
    const { addresses, exceptAddresses, endpoints, exceptEndpoints, range, senders, ports = null } = rule;
    const [prefix] = range ? prefixOf(range.cidr, family) : [null];
    if (prefix === undefined || senders?.length === 0) return [];
    const isAllow = rule.action === "allow";
    const addressSet = ({ name, members }: NamedSet, onlyAllows: boolean): string =>
      this.set(`peers_${digest(name)}`, family, members, "", onlyAllows);
    const endpointSet = ({ name, members }: NamedSet, onlyAllows: boolean): string =>
      this.set(`endpoints_${digest(name)}`, family, members, " . inet_proto . inet_service", onlyAllows);
    const endpoint = `${peer(family)} . meta l4proto . ${port}`;
    const holes = range?.except.flatMap((cidr) => prefixOf(cidr, family)) ?? [];
    const who = [
      senders && `${SENDER} { ${senders.map(senderMark).join(", ")} }`,
      addresses && `${peer(family)} ${addressSet(addresses, isAllow)}`,
      exceptAddresses && `${peer(family)} != ${addressSet(exceptAddresses, false)}`,
      endpoints && `${endpoint} ${endpointSet(endpoints, isAllow)}`,
      prefix && `${rangePeer(family)} ${prefix}`,
      ...holes.map((hole) => `${rangePeer(family)} != ${hole}`),
    ];
    // nft 1.1 cannot read this match before an address.
    const current = this.#whileCurrent(rule.maxStaleMs ?? null);
    const protocols =
      ports !== null
        ? portMatches(ports, family, port)
        : endpoints
          ? [{ text: HAS_PORTS, hasPorts: true }]
          : exceptEndpoints
            ? [
                { text: HAS_PORTS, hasPorts: true },
                { text: `meta l4proto != ${PORTED}`, hasPorts: false },
              ]
            : [{ text: "", hasPorts: false }];
    return protocols.map(({ text, hasPorts }) => {
      const except = hasPorts && exceptEndpoints && `${endpoint} != ${endpointSet(exceptEndpoints, false)}`;
      return [text, ...who, except, current].filter(Boolean).join(" ");
    });
  }

  #whileCurrent(maxStaleMs: number | null): string {
    if (maxStaleMs === null) return "";
    const { name, set } = leaseSet(maxStaleMs);
    this.sets.set(name, set);
    return `meta nfproto @${name}`;
  }
}

/** One match for each protocol. */
function portMatches(ports: NonNullable<Ports>, family: Family, port: string): { text: string; hasPorts: boolean }[] {
  return [...new Set(ports.map(({ protocol }) => protocol))].map((protocol) => {
    if (protocol === "icmp") return { text: `meta l4proto ${family.icmp}`, hasPorts: false };
    const ranges = ports
      .flatMap((each) => (each.protocol === protocol ? each : []))
      .map(({ from, to }) => (from === to ? from : `${from}-${to}`));
    return { text: `meta l4proto ${PROTOCOL_NUMBERS[protocol]} ${port} { ${ranges.join(", ")} }`, hasPorts: true };
  });
}

/** The range in our own spelling, if it is of this family. */
function prefixOf(text: string, { version }: Family): [string] | [] {
  const cidr = parseCidr(text);
  return cidr?.[0].kind() === `ipv${version}` ? [`${cidr[0].toString()}/${cidr[1]}`] : [];
}
