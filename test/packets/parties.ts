import { isIPv6 } from "node:net";
import { dockerTask, job } from "../lab/jobs.ts";
import type { Machine } from "../lab/machine.ts";
import type { Node } from "../lab/node.ts";
import type { Nomad } from "../lab/nomad.ts";
import type { Connection, Party } from "./evaluator.ts";
import type { Vocabulary } from "./generate.ts";
import { type Prober, startProber } from "./probers.ts";

// Who takes part in the random policy sets: allocations on four kinds of network, the two nodes, and an outsider.

/** Everyone answers on these, over TCP and UDP. */
export const PORTS = [5432, 8050, 9090];

/** A label means another port from one group to the next, and no group has all of them. */
const [USUAL, SWAPPED, OTHER] = [
  { sql: 5432, http: 8050, metrics: 9090 },
  { sql: 5432, metrics: 8050, http: 9090 },
  { admin: 5432, http: 8050, metrics: 9090 },
];

/** Each name cuts across networks, nodes and namespaces. `lan` is a Docker macvlan on the subnets of `cni/dual`. */
const GROUPS = [
  { namespace: "default", job: "api", group: "web", network: "bridge", on: [0, 1], role: "front", labels: USUAL },
  { namespace: "default", job: "api", group: "main", network: "cni/dual", on: [0, 1], role: "back", labels: SWAPPED },
  { namespace: "default", job: "db", group: "main", network: "bridge", on: [0], role: "back", labels: SWAPPED },
  { namespace: "default", job: "db", group: "web", network: "docker0", on: [0, 1], role: "store", labels: OTHER },
  { namespace: "default", job: "report", group: "web", network: "lan", on: [1], labels: USUAL },
  { namespace: "ops", job: "api", group: "web", network: "cni/dual", on: [1], role: "store", labels: OTHER },
  { namespace: "ops", job: "db", group: "main", network: "lan", on: [0], role: "front", labels: SWAPPED },
  { namespace: "ops", job: "report", group: "main", network: "bridge", on: [1], role: "front", labels: OTHER },
  { namespace: "ops", job: "report", group: "web", network: "docker0", on: [0], labels: USUAL },
];

export interface Member extends Party {
  /** Of its allocation. */
  id?: string;
  /** `node`: behind its node's address. `lan`: on the wire that the machines share. `machine`: a machine's own. */
  reach: "node" | "lan" | "machine";
  ips: string[];
  /** Where each port is reached at its node's address. */
  mapped: Record<number, { ip: string; port: number }>;
  prober: Prober;
}

export type Path = Connection & { from: Member; to: Member };

const numberOf = ({ address }: { address: string }) => address.split(".")[3];
const subnetOf = ({ address }: { address: string }) => address.replace(/\d+$/, "0/24");

/** Runs the jobs on the two nodes of `startEnforcing`, and starts a prober in each allocation and on each machine. */
export async function startParties(nomad: Nomad, nodes: Node[]): Promise<Member[]> {
  const outside = await nomad.lab.machine("outside");
  await nomad.createNamespace("ops");
  await outside.run(["sh", "-ec", "ip route add 10.20.0.0/16 dev eth0; ip addr add fd00:20::250:1/64 dev eth0 nodad"]);

  const onMachine = async (machine: Machine, node: string | null, ...more: string[]): Promise<Member> => ({
    name: machine.name,
    node,
    workload: null,
    reach: node === null ? "lan" : "machine",
    ips: [machine.address, ...more],
    mapped: {},
    prober: await startProber(machine, [], PORTS),
  });
  const jobs = [...new Set(GROUPS.map(({ namespace, job }) => `${namespace}/${job}`))].map((name) =>
    GROUPS.filter(({ namespace, job }) => name === `${namespace}/${job}`),
  );
  const members = await Promise.all([
    ...jobs.map((groups) => runJob(nomad, nodes, groups)),
    ...nodes.map(({ machine, name }) => onMachine(machine, name)),
    onMachine(outside, null, "fd00:20::250:1"),
  ]);
  return members.flat();
}

const inDocker = (network: string) => network === "docker0" || network === "lan";

async function runJob(nomad: Nomad, nodes: Node[], groups: typeof GROUPS): Promise<Member[]> {
  const [{ namespace, job: id }] = groups;
  const TaskGroups = groups.flatMap(({ group, network, on, role, labels }) => {
    const config = { ports: Object.keys(labels), ...(network === "lan" && { network_mode: "lan" }) };
    const names = on.map((n) => nodes[n].name).join();
    const Constraints = [
      { LTarget: "${node.unique.name}", Operand: "set_contains_any", RTarget: names },
      { Operand: "distinct_hosts" },
    ];
    return job(id, {
      ...(inDocker(network) ? { tasks: [dockerTask(config)] } : { network }),
      count: on.length,
      ports: labels,
      group: { Name: group, Meta: role && { role }, Constraints },
    }).TaskGroups;
  });
  const allocations = await nomad.run({ ...job(id, { namespace }), TaskGroups });

  const members = allocations.map(async ({ ID, NodeID, TaskGroup, AllocatedResources }): Promise<Member> => {
    const { group, network, role, labels } = groups.find((each) => each.group === TaskGroup);
    const node = nodes.find((each) => each.id === NodeID);
    const task = inDocker(network) ? "main" : undefined;
    const enter = await node.enter(ID, task);
    const behindNode = network === "bridge" || network === "docker0";
    const wiring = `ip link set lo up; ip route add ${subnetOf(node)} dev eth0`;
    if (!behindNode) await node.machine.run([...enter, "sh", "-ec", wiring]);
    const ports = behindNode ? AllocatedResources.Shared.Ports : [];
    return {
      id: ID,
      name: `${namespace}/${id}/${group} (${network} on ${node.name})`,
      node: node.name,
      workload: { namespace, job: id, group, meta: role ? { role } : {}, labels, behindNode },
      reach: behindNode ? "node" : "lan",
      ips: (await node.addresses(ID, task)).map(({ ip }) => ip),
      mapped: Object.fromEntries(ports.map(({ To, HostIP, Value }) => [To, { ip: HostIP, port: Value }])),
      prober: await startProber(node.machine, enter, PORTS),
    };
  });
  return (await Promise.all(members)).sort((a, b) => a.name.localeCompare(b.name));
}

/** Every connection that the networks can carry while there is no policy. */
export function connectionsAmong(members: Member[]) {
  const targets = (ip: string) => [
    { protocol: "icmp", dialed: { ip } },
    ...PORTS.flatMap((port) => ["tcp", "udp"].map((protocol) => ({ protocol, port, dialed: { ip, port } }))),
  ];
  return members.flatMap((from) =>
    members.flatMap((to) => {
      if (from === to)
        return targets("127.0.0.1")
          .slice(0, 3)
          .map((target) => ({ from, to, ...target }));
      const sameNode = from.node === to.node;
      // A macvlan and the machine that it is on cannot hear each other.
      if (sameNode && (from.reach === "lan") !== (to.reach === "lan")) return [];
      const direct =
        to.reach === "node" && !sameNode ? [] : to.ips.filter((ip) => !isIPv6(ip) || from.ips.some(isIPv6));
      const mapped = Object.entries(to.mapped).flatMap(([port, dialed]) =>
        ["tcp", "udp"].map((protocol) => ({ protocol, port: Number(port), dialed })),
      );
      return [...direct.flatMap(targets), ...mapped].map((target) => ({ from, to, ...target }));
    }),
  );
}

export function vocabularyOf(members: Member[]): Vocabulary {
  const known = (key: string) => [...new Set(GROUPS.flatMap((group) => group[key] ?? []))];
  const [first, second] = members.filter(({ reach }) => reach === "machine").map(({ ips: [address] }) => ({ address }));
  const onLan = members.filter(({ reach, workload }) => reach === "lan" && workload).flatMap(({ ips }) => ips);
  const alone = (ip: string) => `${ip}/${isIPv6(ip) ? 128 : 32}`;
  return {
    namespaces: known("namespace"),
    jobs: [...known("job"), "absent"],
    groups: known("group"),
    roles: known("role"),
    labels: Object.keys({ ...USUAL, ...OTHER }),
    ports: PORTS,
    ranges: [
      { cidr: "0.0.0.0/0" },
      { cidr: "0.0.0.0/0", except: ["10.0.0.0/8", "172.16.0.0/12"] },
      { cidr: "::/0" },
      { cidr: "10.20.0.0/16" },
      { cidr: "10.20.0.0/16", except: [`10.20.${numberOf(second)}.0/24`, alone(onLan[0])] },
      { cidr: "fd00:20::/64", except: [`fd00:20::${numberOf(first)}:0/112`] },
      { cidr: "172.26.64.0/20" },
      { cidr: "172.17.0.0/16" },
      { cidr: subnetOf(first) },
      { cidr: subnetOf(first), except: [alone(first.address)] },
      { cidr: alone(second.address) },
      ...onLan.slice(2, 4).map((ip) => ({ cidr: alone(ip) })),
    ],
  };
}
