import type { Chain, Table } from "../../../nftables/table.ts";
import type { Direction } from "../../../protocol/chain.ts";
import { canDrop } from "../../../protocol/without-zod.ts";
import { FAMILIES, type Family, type Filter, HAS_PORTS, membersOf, type Recording, TableBuilder } from "./builder.ts";
import { SENDER, senderMark, setMark } from "./marks.ts";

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
  /** The indexes of the links that stay inside it, such as a `docker0` of its own. */
  innerLinks?: number[];
  /** Whether to keep it from sending with an IPv6 address that is not its own, which takes no privilege. */
  ownSourcesOnly?: boolean;
}

/** The sets of the connections that are older than the table, by who opened them. See `older-connections.ts`. */
export const OLDER = { ingress: "older_inbound", egress: "older_outbound" } as const;
/** For a moment after the table is made, the ports of its UDP servers. */
export const OLDER_SERVERS = "older_servers";
/** Its one element is the generation of the rules. See `stamp`. */
export const GENERATION = "generation";

/** Packets are judged as they are on the wire: before any NAT inside the namespace on the way in, after it going out. */
const WAYS = [
  {
    chain: "arriving",
    hook: "prerouting priority -150",
    link: "iif",
    dhcp: ["ip daddr 255.255.255.255 udp sport 67 udp dport 68", "ip6 saddr fe80::/10 udp sport 547 udp dport 546"],
    own: { address: "daddr", port: "th dport" },
    remote: { address: "saddr", port: "th sport" },
    /** The direction of the connections whose requests go this way. */
    requests: "ingress",
  },
  {
    chain: "leaving",
    hook: "postrouting priority 150",
    link: "oif",
    dhcp: ["ip daddr 255.255.255.255 udp sport 68 udp dport 67", "ip6 daddr ff02::1:2 udp sport 546 udp dport 547"],
    own: { address: "saddr", port: "th sport" },
    remote: { address: "daddr", port: "th dport" },
    requests: "egress",
  },
] as const;
type Way = (typeof WAYS)[number];

/** ICMP errors, neighbour discovery, and what keeps a membership of a multicast group alive. */
const ALWAYS = [
  "meta l4proto 2 accept",
  "icmp type { destination-unreachable, time-exceeded, parameter-problem } accept",
  "icmpv6 type { 1-4, 130-137, 143 } accept",
];

/**
 * Null if the allocation needs no table. There is no "ct state established accept": a packet is judged by the rules for
 * its connection's direction, replies included, so that a connection stops both ways when it is no longer allowed.
 */
export function workloadTable(rules: WorkloadRules): Table | null {
  const governed = rules.ingress !== null || rules.egress !== null;
  const { heldBack, keptFrom, innerLinks = [] } = rules;
  const isKept = heldBack.length + keptFrom.addresses.length + keptFrom.ports.length > 0;
  if (!governed && !isKept && !rules.ownSourcesOnly) return null;
  const table = new TableBuilder();
  if (rules.ownSourcesOnly) {
    const forged = `meta nfproto ipv6 ${HAS_PORTS} fib saddr type != local drop`;
    table.chains.set("sources", { hook: "output priority -300", rules: [forged] });
  }
  const node = { name: "admitted node", members: membersOf(rules.node) };
  const fromNode = { tier: "admin", mode: "enforce", action: "allow", addresses: node } as const;
  const ingress = rules.ingress && { rules: [fromNode, ...rules.ingress.rules] };
  for (const way of governed || isKept ? WAYS : []) {
    // Most allocations need none of these for most of their lives, so they are there only while they have members.
    const holdBack = (family: Family): string[] => {
      const [own, remote] = [way.own, way.remote].map(({ address }) => `${family.ip} ${address}`);
      const set = (name: string, members: string[], rest?: string): string[] =>
        members.length === 0 ? [] : [table.set(name, family, membersOf(members), rest)];
      return [
        ...set("held_back", heldBack).map(
          (held) => `${own} ${held} ${remote} != ${table.set("node", family, node.members)} drop`,
        ),
        ...set("kept_from", keptFrom.addresses).map((kept) => `${remote} ${kept} drop`),
        ...set("kept_from_ports", keptFrom.ports, " . inet_service").map(
          (kept) => `${HAS_PORTS} ${remote} . ${way.remote.port} ${kept} drop`,
        ),
      ];
    };
    const chain = [
      `${way.link} lo accept`,
      ...(innerLinks.length > 0 ? [`${way.link} { ${innerLinks.join(", ")} } accept`] : []),
      ...way.dhcp.map((match) => `${match} accept`),
      ...ALWAYS,
      ...FAMILIES.flatMap(holdBack),
      // Conntrack runs in a namespace only once a rule asks for it, so one that is merely held back goes without.
      ...(governed ? judgeByDirection(table, way, { ingress, egress: rules.egress }) : []),
    ];
    table.chains.set(`judge_${way.chain}`, { rules: chain });
    table.chains.set(way.chain, { hook: way.hook, rules: [`goto judge_${way.chain}`] });
  }
  if (ingress?.rules.some(({ mode }) => mode === "audit")) auditMulticast(table, ingress, innerLinks);
  if (governed) table.chains.set("allowed", { rules: ["accept"] });
  return table;
}

/**
 * The table with a short cut for connections that this generation of its rules has allowed already. Its keeper starts a
 * new generation whenever a change could deny one of them, and each is then judged once more.
 */
export function stamp(table: Table, generation: number): Table {
  if (!table.chains.has("allowed")) return table;
  const mark = senderMark(generation);
  const chains = new Map<string, Chain>(table.chains).set("allowed", {
    rules: [`${setMark(generation)} accept`, "accept"],
  });
  for (const { chain, hook } of WAYS)
    chains.set(chain, { hook, rules: [`${SENDER} == ${mark} accept`, `goto judge_${chain}`] });
  const sets = new Map(table.sets).set(GENERATION, {
    definition: "type mark",
    elements: [String(generation)],
  });
  return { sets, chains };
}

/**
 * Everyone's multicast arrives, but only that of the groups which the allocation has joined is delivered. It would be
 * lost once the policy is enforced, so an audit records it here. This chain drops nothing.
 */
function auditMulticast(table: TableBuilder, { rules }: Filter, innerLinks: number[]): void {
  table.judge(
    "joined",
    { rules: rules.map((rule) => ({ ...rule, mode: "audit" })) },
    {
      peer: ({ ip }) => `${ip} saddr`,
      port: "th dport",
      record: (mode) => table.record("ingress", mode, recordingWhen("")),
      allowed: "accept",
    },
  );
  const inside = ["lo", ...innerLinks].map((link) => `iif ${link} accept`);
  const multicast = "meta pkttype multicast meta l4proto udp goto joined";
  table.chains.set("delivered", { hook: "input priority -150", rules: [...inside, multicast] });
}

function recordingWhen(when: string): Recording {
  return {
    when,
    source: ({ ip }) => `${ip} saddr`,
    destination: ({ ip }) => `${ip} daddr`,
    port: "th dport",
    sender: false,
  };
}

function judgeByDirection(table: TableBuilder, way: Way, filters: Record<Direction, Filter | null>): string[] {
  const verdict = (direction: Direction): string => {
    const filter = filters[direction];
    if (filter === null) return "goto allowed";
    const name = `${direction}_${way.chain}`;
    // On a shared segment everyone's broadcasts arrive, and would crowd out what is worth knowing.
    const recording = recordingWhen(direction === "ingress" ? "meta pkttype host" : "");
    table.judge(name, filter, {
      peer: ({ ip }) => `${ip} ${way.remote.address}`,
      port: direction === "ingress" ? way.own.port : way.remote.port,
      record: (mode) => (way.requests === direction ? table.record(direction, mode, recording) : []),
      // The kernel ends a rule with `maxStale` by itself, so what such a rule may have allowed gets no short cut.
      allowed: filter.rules.some(({ maxStaleMs }) => maxStaleMs) ? "accept" : "goto allowed",
    });
    return `goto ${name}`;
  };
  const verdicts = { ingress: verdict("ingress"), egress: verdict("egress") };
  table.sets.set(OLDER_SERVERS, { definition: "type inet_service; flags timeout", elements: null });
  const older = (["ingress", "egress"] as const).flatMap((direction) =>
    FAMILIES.flatMap((family) => {
      const set = table.set(
        OLDER[direction],
        family,
        null,
        " . inet_proto . inet_service . inet_service; flags dynamic",
      );
      const key = `${family.ip} ${way.remote.address} . meta l4proto . ${way.remote.port} . ${way.own.port}`;
      const isAnswer = direction === "ingress" && way.chain === "leaving";
      return [
        ...(isAnswer ? [`udp sport @${OLDER_SERVERS} add ${set} { ${key} }`] : []),
        `${HAS_PORTS} ${key} ${set} ${verdicts[direction]}`,
      ];
    }),
  );
  // Conntrack takes whoever speaks first for the client. Mid-connection that can be the server of a revoked client. Where
  // ingress is enforced, it judges such a packet instead: a client of this address's last holder is then reset at once.
  const isTakenForClient = way.chain === "leaving" || !canDrop(filters.ingress);
  const midstream = isTakenForClient ? ["ct state new tcp flags & (syn | ack) != syn drop"] : [];
  return [
    ...older,
    ...(canDrop(filters.ingress) || canDrop(filters.egress) ? ["ct state invalid drop", ...midstream] : []),
    `ct direction reply ${verdicts[way.requests === "ingress" ? "egress" : "ingress"]}`,
    verdicts[way.requests],
  ];
}
