import { digest } from "../../../nftables/table.ts";
import { canDrop } from "../../../protocol/without-zod.ts";

import type { Cgroup } from "../host/cgroups.ts";
import { FIRST_EPHEMERAL_PORT } from "../host/listeners.ts";
import { type Filter, HAS_PORTS, type TableBuilder } from "./builder.ts";
import { CLEAR_INTERNAL, INTERNAL, IS_INTERNAL, NOBODY, SENDER, senderMark, setMark } from "./marks.ts";
import { judgeConnection } from "./node-chains.ts";

// The tasks on the node's own network, which the kernel tells apart by the cgroup of their sockets. A socket shows only
// on its own side of a connection. So the sender's number goes into the connection's mark, and the receiver is found by
// its socket. A packet whose socket is not a whole one, as in the middle of a handshake, matches no cgroup and passes.

/** One allocation's tasks on the node's network. */
export interface HostTasks {
  /** See marks.ts. `NOBODY` for those that count as the node. */
  number: number;
  cgroups: Cgroup[];
  /** Those on which it listens, or has declared that it will. No other process has them. */
  ports: number[];
  ingress: Filter | null;
  /** Its ingress for another node's senders that come by a way which that node does not guard. */
  strangers: Filter | null;
  egress: Filter | null;
}

export interface HostNetworkRules {
  allocations: HostTasks[];
  /** Any other task under this cgroup waits. */
  parent: Cgroup | null;
}

/** Holds the rule that makes unknown tasks wait. */
export const UNKNOWN_TASKS = "unknown_tasks";

/**
 * Packets whose direction conntrack cannot vouch for. It takes whoever speaks first for the client, also in a connection
 * from before it ran, so there we wait for a packet that goes to a server's port.
 */
const UNSURE = [
  `${HAS_PORTS} ct state invalid,untracked`,
  `ct state new tcp flags & (syn | ack) != syn tcp dport >= ${FIRST_EPHEMERAL_PORT}`,
];

const SYN = "tcp flags & (syn | ack) == syn";

/**
 * Conntrack remembers a flow of datagrams, or an unanswered SYN, for minutes after its socket has closed. Another process
 * can then take the same port. So for these packets the sockets are looked at each time, whatever the mark says.
 */
const OPENING = ["ct state new,established ct direction original meta l4proto { udp, icmp, ipv6-icmp }", SYN];

/** Gives the rules that hand a packet to its receiver's `strangers`. */
export function addHostTasks(table: TableBuilder, { allocations, parent }: HostNetworkRules): { strangers: string[] } {
  const byCgroup = (name: string, verdictOf: (tasks: HostTasks) => string | null, last = ["accept"]): string => {
    const entries = allocations.flatMap((tasks) =>
      tasks.cgroups.map((cgroup) => ({ cgroup, verdict: verdictOf(tasks) })),
    );
    const levels = [...new Set(entries.flatMap(({ cgroup, verdict }) => (verdict ? cgroup.level : [])))];
    const rules = levels.map((level) => {
      const elements = entries.flatMap(({ cgroup, verdict }) =>
        verdict && cgroup.level === level ? `"${cgroup.handle}" : ${verdict}` : [],
      );
      return `socket cgroupv2 level ${level} vmap { ${elements.join(", ")} }`;
    });
    // A handle can come to stand for another cgroup, so the rules' texts alone do not show every change.
    const chain = `${name}_${digest([parent?.inode, ...entries.map(({ cgroup }) => cgroup.inode)].join())}`;
    table.chains.set(chain, { rules: [...rules, ...last] });
    return `goto ${chain}`;
  };
  // A SYN with the ports of a connection in TIME_WAIT finds that connection's remains, which have no cgroup. The kernel
  // then hands it to the listener, so its port must tell whose it is. Only a whole socket matches `socket wildcard`.
  const byPort = (name: string, verdictOf: (tasks: HostTasks) => string | null): string => {
    const elements = allocations.flatMap((tasks) => {
      const verdict = verdictOf(tasks);
      return verdict ? tasks.ports.map((port) => `${port} : ${verdict}`) : [];
    });
    const lookUp = elements.length > 0 ? [`tcp dport vmap { ${elements.join(", ")} }`] : [];
    table.chains.set(name, { rules: ["socket wildcard 0 return", "socket wildcard 1 return", ...lookUp] });
    return `${SYN} jump ${name}`;
  };
  const onOpening = (action: string): string[] => OPENING.map((match) => `${match} ${action}`);
  table.chains.set(UNKNOWN_TASKS, {
    rules: [parent ? `socket cgroupv2 level ${parent.level} "${parent.handle}" drop` : "accept"],
  });
  table.chains.set("sent_by_node", { rules: onOpening(setMark(NOBODY)) });
  table.chains.set("served_by_node", { rules: onOpening(CLEAR_INTERNAL) });
  const internal = `${IS_INTERNAL} accept`;

  for (const { number, ingress, strangers, egress } of allocations.filter(({ number }) => number !== NOBODY)) {
    const unsure = canDrop(ingress) || canDrop(egress) ? UNSURE.map((match) => `${match} drop`) : [];
    const forged = `meta nfproto ipv6 ${HAS_PORTS} fib saddr type != local drop`;
    const stillOwn = `${SENDER} == ${senderMark(number + INTERNAL)} accept`;
    table.chains.set(`sent_by_${number}`, { rules: [stillOwn, forged, ...unsure, `goto opened_by_${number}`] });
    table.chains.set(`opened_by_${number}`, { rules: [setMark(number)] });
    const own = `${SENDER} == ${senderMark(number)} ${setMark(number + INTERNAL)} accept`;
    table.chains.set(`served_by_${number}`, {
      rules: [stillOwn, own, CLEAR_INTERNAL, ...unsure, ...(ingress ? [`goto ingress_${number}`] : [])],
    });
    if (ingress) judgeConnection(table, `ingress_${number}`, ingress, "ingress");
    if (strangers) judgeConnection(table, `strangers_${number}`, strangers, "ingress");
    if (egress) {
      judgeConnection(table, `outward_${number}`, egress, "egress");
      judgeConnection(table, `loopback_${number}`, egress, "loopback");
      table.chains.set(`egress_${number}`, {
        rules: [`ct original ip daddr 127.0.0.0/8 goto loopback_${number}`, `goto outward_${number}`],
      });
    }
  }
  const known = (chain: string) => (tasks: HostTasks) =>
    `goto ${chain}_${tasks.number === NOBODY ? "node" : tasks.number}`;
  const waits = `goto ${UNKNOWN_TASKS}`;
  const [senders, receivers] = [
    byCgroup("senders", known("sent_by"), ["jump sent_by_node", waits]),
    byCgroup("receivers", known("served_by"), [
      byPort("receivers_by_port", known("served_by")),
      "jump served_by_node",
      waits,
    ]),
  ];
  table.chains.set("tasks_sending", {
    hook: "output priority 140",
    rules: [...onOpening(senders), internal, `ct direction reply ${receivers}`, senders],
  });
  table.chains.set("tasks_serving", {
    hook: "input priority 0",
    rules: [
      ...onOpening(receivers),
      internal,
      "ct state related accept",
      // A connection that is older than our rules may only receive, so its replies must get it a number too.
      `ct direction reply ${SENDER} == ${senderMark(NOBODY)} ${byCgroup("clients", ({ number }) => (number === NOBODY ? null : `goto opened_by_${number}`))}`,
      "ct direction reply accept",
      receivers,
    ],
  });

  const governed = allocations.flatMap(({ number, egress }) =>
    egress ? `${senderMark(number)} : goto egress_${number}` : [],
  );
  if (governed.length > 0) {
    const egress = ["ct state related accept", `${SENDER} vmap { ${governed.join(", ")} }`];
    // Only on its way in does a first packet show whether it goes to the sender's own allocation.
    table.chains.set("egress_out", {
      hook: "output priority 150",
      rules: ["ct state new fib daddr type local accept", ...egress],
    });
    table.chains.set("egress_in", { hook: "input priority 5", rules: egress });
  }
  const asStranger = ({ number, strangers }: HostTasks): string | null => strangers && `goto strangers_${number}`;
  return { strangers: [byCgroup("strangers", asStranger, [byPort("strangers_by_port", asStranger), "accept"])] };
}
