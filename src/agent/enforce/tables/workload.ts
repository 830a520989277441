import type { Table } from "../../../nftables/table.ts";
import type { Direction } from "../../../protocol/chain.ts";
import { FAMILIES, type Family, type Filter, membersOf, TableBuilder } from "./builder.ts";

/** The table in an allocation's network namespace. */
export const WORKLOAD_TABLE = "allocwatch_policy";

export interface WorkloadRules {
  ingress: Filter | null;
  egress: Filter | null;
  /** Addresses that it may yet be given, and that other allocations' rules still allow as their last holder's. */
  heldBack: string[];
  /** Once it has such an address: the addresses, and the `address . port`s, of those other allocations. */
  keptFrom: { addresses: string[]; ports: string[] };
  /** The addresses of its node, from which it may always be reached. */
  node: string[];
}

/** The sets of the connections that are older than the table, by who opened them. See `older-connections.ts`. */
export const OLDER = { ingress: "older_inbound", egress: "older_outbound" } as const;

/** Packets are judged as they are on the wire: before any NAT inside the namespace on the way in, after it going out. */
const WAYS = [
  {
    chain: "arriving",
    hook: "prerouting priority -150",
    always: ["iif lo accept", "udp sport . udp dport { 67 . 68, 547 . 546 } accept"],
    own: { address: "daddr", port: "th dport" },
    remote: { address: "saddr", port: "th sport" },
    /** The direction of the connections whose requests go this way. */
    requests: "ingress",
  },
  {
    chain: "leaving",
    hook: "postrouting priority 150",
    always: ["oif lo accept", "udp sport . udp dport { 68 . 67, 546 . 547 } accept"],
    own: { address: "saddr", port: "th sport" },
    remote: { address: "daddr", port: "th dport" },
    requests: "egress",
  },
] as const;
type Way = (typeof WAYS)[number];

/** ICMP errors, and neighbour discovery with the multicast reports that it needs. */
const ICMP_THAT_PASSES = [
  "icmp type { destination-unreachable, time-exceeded, parameter-problem } accept",
  "icmpv6 type { 1-4, 130-137, 143 } accept",
];

/**
 * Null if the allocation needs no table. There is no "ct state established accept": every packet, replies included, is
 * judged by the rules for its connection's direction, so that a connection stops both ways when it is no longer allowed.
 */
export function workloadTable(rules: WorkloadRules): Table | null {
  const governed = rules.ingress !== null || rules.egress !== null;
  const { heldBack, keptFrom } = rules;
  if (!governed && heldBack.length + keptFrom.addresses.length + keptFrom.ports.length === 0) return null;
  const table = new TableBuilder();
  const nodeMembers = membersOf(rules.node);
  const node = (family: Family): string => table.set("node", family, nodeMembers);
  for (const way of WAYS) {
    // Most allocations need none of these for most of their lives, so they are there only while they have members.
    const holdBack = (family: Family): string[] => {
      const [own, remote] = [way.own, way.remote].map(({ address }) => `${family.ip} ${address}`);
      const set = (name: string, members: string[], rest?: string): string[] =>
        members.length === 0 ? [] : [table.set(name, family, membersOf(members), rest)];
      return [
        ...set("held_back", heldBack).map((held) => `${own} ${held} ${remote} != ${node(family)} drop`),
        ...set("kept_from", keptFrom.addresses).map((kept) => `${remote} ${kept} drop`),
        ...set("kept_from_ports", keptFrom.ports, " . inet_service").map(
          (kept) => `meta l4proto { tcp, udp } ${remote} . ${way.remote.port} ${kept} drop`,
        ),
      ];
    };
    // Conntrack runs in a namespace only once a rule asks for it, so one that is merely held back goes without.
    const judge = governed ? judgeByDirection(table, way, rules, node) : [];
    const chain = [...way.always, ...ICMP_THAT_PASSES, ...FAMILIES.flatMap(holdBack), ...judge];
    table.chains.set(way.chain, { hook: way.hook, rules: chain });
  }
  return table;
}

function judgeByDirection(
  table: TableBuilder,
  way: Way,
  rules: WorkloadRules,
  node: (family: Family) => string,
): string[] {
  const verdict = (direction: Direction): string => {
    const filter = rules[direction];
    if (filter === null) return "accept";
    const name = `${direction}_${way.chain}`;
    table.chains.set(name, { rules: filterRules(table, way, direction, filter, node) });
    return `goto ${name}`;
  };
  const verdicts = { ingress: verdict("ingress"), egress: verdict("egress") };
  const older = (["ingress", "egress"] as const).flatMap((direction) =>
    FAMILIES.map((family) => {
      const set = table.set(OLDER[direction], family, null, " . inet_proto . inet_service . inet_service");
      const key = `${family.ip} ${way.remote.address} . meta l4proto . ${way.remote.port} . ${way.own.port}`;
      return `meta l4proto { tcp, udp } ${key} ${set} ${verdicts[direction]}`;
    }),
  );
  // Conntrack takes whoever speaks first for the client. Mid-connection that can be the server of a revoked client.
  const unknownDirection = ["ct state invalid drop", "ct state new tcp flags & (syn | ack) != syn drop"];
  return [
    ...older,
    ...([rules.ingress?.mode, rules.egress?.mode].includes("enforce") ? unknownDirection : []),
    `ct direction reply ${verdicts[way.requests === "ingress" ? "egress" : "ingress"]}`,
    verdicts[way.requests],
  ];
}

function filterRules(
  table: TableBuilder,
  way: Way,
  direction: Direction,
  { mode, rules }: Filter,
  node: (family: Family) => string,
): string[] {
  const peer = ({ ip }: Family): string => `${ip} ${way.remote.address}`;
  const port = direction === "ingress" ? way.own.port : way.remote.port;
  // On a shared segment everyone's broadcasts arrive, and would crowd out what is worth knowing.
  const unicast = direction === "ingress" ? "meta pkttype host" : "";
  return [
    ...(direction === "ingress" ? FAMILIES.map((family) => `${peer(family)} ${node(family)} accept`) : []),
    ...table.allow(rules, { peer, port }),
    ...(way.requests === direction ? table.record(direction, mode, ({ ip }) => `${ip} saddr`, unicast) : []),
    // Dropped and not rejected, so that a client whose rule is on its way gets through with its next try.
    mode === "enforce" ? "drop" : "accept",
  ];
}
