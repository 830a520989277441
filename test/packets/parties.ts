import { isIPv6 } from "node:net";
import { dockerTask, job } from "../lab/jobs.ts";
import { cgroupOfTask, inCgroup } from "../lab/light.ts";
import type { Machine } from "../lab/machine.ts";
import type { Node } from "../lab/node.ts";
import type { Nomad } from "../lab/nomad.ts";
import { OPERATOR_NAMESPACE, type Party } from "./evaluator.ts";
import type { Vocabulary } from "./generate.ts";
import { type Prober, startProber } from "./probers.ts";

// Who takes part in the random policy sets: allocations on five kinds of network, the two nodes, and an outsider.

/** Everyone with a network of their own answers on these, over TCP and UDP. */
const PORTS = [5432, 8050, 9090];
/** A port of a node that policies name, and that leads to another port of an allocation. */
const STATIC_PORT = 9091;

/** A label means another port from one group to the next, and no group has all of them. */
const [USUAL, SWAPPED, OTHER] = [
  { sql: 5432, http: 8050, metrics: 9090 },
  { sql: 5432, metrics: 8050, http: 9090 },
  { admin: 5432, http: 8050, metrics: 9090 },
];
/** For two neighbours on a node's own network. The first also listens on a port that it has not declared. */
const ON_HOST = [
  { network: "host", labels: { sql: 5433 }, listens: [5433, 8051] },
  { network: "host", labels: { http: 8049 }, listens: [8049] },
];

const SIDE_TASK_PORT = 8049;

const NAMESPACE_META = { default: { env: "test" }, ops: { env: "prod" }, [OPERATOR_NAMESPACE]: {} };

/**
 * Each name cuts across networks, nodes and namespaces. `lan` is a Docker macvlan on the subnets of `cni/dual`. Those on
 * `host` are containers, which have a v2 cgroup even where the machine also has v1. A `mixed` group has a second task,
 * which is on `host`. The `fixed` label has the static port.
 */
const GROUPS = [
  { namespace: "default", job: "api", group: "web", network: "bridge", on: [0, 1], role: "front", labels: USUAL },
  { namespace: "default", job: "api", group: "main", network: "cni/dual", on: [0], role: "back", labels: SWAPPED },
  { namespace: "default", job: "db", group: "main", network: "bridge", on: [0], labels: SWAPPED, fixed: "sql" },
  {
    namespace: "default",
    job: "db",
    group: "web",
    network: "docker0",
    on: [1],
    role: "store",
    labels: OTHER,
    mixed: true,
  },
  { namespace: "default", job: "report", group: "web", network: "lan", on: [1], labels: USUAL },
  { namespace: "default", job: "report", group: "main", on: [0, 1], role: "back", ...ON_HOST[0] },
  { namespace: "ops", job: "api", group: "web", network: "cni/dual", on: [1], role: "store", labels: OTHER },
  { namespace: "ops", job: "db", group: "web", on: [0], role: "front", ...ON_HOST[1] },
  { namespace: "ops", job: "report", group: "main", network: "bridge", on: [1], role: "front", labels: OTHER },
  { namespace: "ops", job: "report", group: "web", network: "docker0", on: [0], labels: USUAL },
  { namespace: OPERATOR_NAMESPACE, job: "db", group: "main", network: "lan", on: [0], role: "front", labels: SWAPPED },
];

export interface Member extends Party {
  /** Of its allocation. */
  id?: string;
  /** It is the task on the node's network, of an allocation that also has a network of its own. */
  isSideTask?: boolean;
  /** `node`: behind its node's address. `lan`: on the wire that the machines share. `machine`: on a node's own network. */
  reach: "node" | "lan" | "machine";
  ips: string[];
  /** The addresses that lead to it only from its own node: those of the node's bridges, and loopback. */
  innerIps: string[];
  /** Those of its node. */
  nodeIps: string[];
  listens: number[];
  /** The ports of its node that lead to its own. */
  mapped: { port: number; hostPort: number; ips: string[]; innerIps: string[] }[];
  prober: Prober;
}

/** A member whose prober is yet to start. */
type Place = Omit<Member, "prober"> & { machine: Machine; enter: string[] };

const numberOf = ({ address }: { address: string }) => address.split(".")[3];
const subnetOf = ({ address }: { address: string }) => address.replace(/\d+$/, "0/24");
const INNER_IPS = ["172.26.64.1", "127.0.0.53"];

/** Gives the first node a second address, from which it also sends to the macvlans, and an IPv6 one. */
async function addressesOf([first, second]: Node[]): Promise<Map<Node, string[]>> {
  const [v4, v6] = [first.address.replace(/\d+$/, "200"), "fd00:20::251:1"];
  const script = `ip addr add ${v4}/24 dev eth0; ip route replace 10.20.0.0/16 dev eth0 src ${v4}`;
  await first.machine.run(["sh", "-ec", `${script}; ip addr add ${v6}/64 dev eth0 nodad`]);
  return new Map([
    [first, [first.address, v4, v6]],
    [second, [second.address]],
  ]);
}

/** Runs the jobs on the two nodes of `startEnforcing`, and starts a prober in each allocation and on each machine. */
export async function startParties(nomad: Nomad, nodes: Node[]): Promise<Member[]> {
  const [outside, addresses] = await Promise.all([
    nomad.lab.machine("outside"),
    addressesOf(nodes),
    ...Object.entries(NAMESPACE_META).map(([name, meta]) => nomad.createNamespace(name, meta)),
  ]);
  await outside.run(["sh", "-ec", "ip route add 10.20.0.0/16 dev eth0; ip addr add fd00:20::250:1/64 dev eth0 nodad"]);

  const onMachine = (machine: Machine, node: string | null, ips: string[]): Place => ({
    name: machine.name,
    node,
    workload: null,
    reach: node === null ? "lan" : "machine",
    ips,
    innerIps: node === null ? [] : INNER_IPS,
    nodeIps: ips,
    listens: PORTS,
    mapped: [],
    machine,
    enter: [],
  });
  const jobs = [...new Set(GROUPS.map(({ namespace, job }) => `${namespace}/${job}`))].map((name) =>
    GROUPS.filter(({ namespace, job }) => name === `${namespace}/${job}`),
  );
  const places = [
    ...(await Promise.all(jobs.map((groups) => runJob(nomad, addresses, groups)))).flat(),
    ...nodes.map((node) => onMachine(node.machine, node.name, addresses.get(node))),
    onMachine(outside, null, [outside.address, "fd00:20::250:1"]),
  ];
  return Promise.all(
    places.map(async ({ machine, enter, ...member }) => {
      const ips = member.reach === "machine" ? [...member.ips, ...member.innerIps] : undefined;
      return { ...member, prober: await startProber(machine, enter, member.listens, ips) };
    }),
  );
}

const inDocker = (network: string) => ["docker0", "lan", "host"].includes(network);

function taskGroupOf({ group, network, on, role, labels, fixed, mixed }, nodes: Node[]) {
  const config = { ports: Object.keys(labels), ...(network !== "docker0" && { network_mode: network }) };
  const Constraints = [
    { LTarget: "${node.unique.name}", Operand: "set_contains_any", RTarget: on.map((n) => nodes[n].name).join() },
    { Operand: "distinct_hosts" },
  ];
  const ports = Object.entries(labels).map(([Label, To]) =>
    network === "host" ? { Label, Value: To } : { Label, To, Value: Label === fixed ? STATIC_PORT : 0 },
  );
  const Networks = [
    {
      Mode: inDocker(network) ? undefined : network,
      ReservedPorts: ports.filter(({ Value }) => Value),
      DynamicPorts: ports.filter(({ Value }) => !Value),
    },
  ];
  const side = mixed ? [dockerTask({ network_mode: "host" }, { Name: "side" })] : [];
  return job("", {
    ...(inDocker(network) && { tasks: [dockerTask(config), ...side] }),
    count: on.length,
    group: { Name: group, Meta: role && { role }, Constraints, Networks },
  }).TaskGroups[0];
}

async function runJob(nomad: Nomad, addresses: Map<Node, string[]>, groups: typeof GROUPS): Promise<Place[]> {
  const [{ namespace, job: id }] = groups;
  const nodes = [...addresses.keys()];
  const TaskGroups = groups.map((group) => taskGroupOf(group, nodes));
  const allocations = await nomad.run({ ...job(id, { namespace }), TaskGroups });

  const members = allocations.map(async ({ ID, NodeID, TaskGroup, AllocatedResources }): Promise<Place[]> => {
    const { group, network, role, labels, mixed, listens = PORTS } = groups.find((each) => each.group === TaskGroup);
    const node = nodes.find((each) => each.id === NodeID);
    const task = inDocker(network) ? "main" : undefined;
    const reach = network === "bridge" || network === "docker0" ? "node" : "lan";
    // Docker maps a port on the one address that Nomad has for the node, and `bridge` on all.
    const mapped = (reach === "node" ? AllocatedResources.Shared.Ports : []).map(({ To, Value }) => ({
      port: To,
      hostPort: Value,
      ips: network === "bridge" ? addresses.get(node).filter((ip) => !isIPv6(ip)) : [node.address],
      innerIps: network === "bridge" ? INNER_IPS : [],
    }));
    const namespaceMeta = NAMESPACE_META[namespace];
    const named = (where: string) => ({ name: `${namespace}/${id}/${group} (${where} on ${node.name})` });
    const common = {
      id: ID,
      node: node.name,
      workload: { namespace, namespaceMeta, job: id, group, meta: role ? { role } : {}, labels },
      nodeIps: addresses.get(node),
      machine: node.machine,
      listens,
    };
    const onHost = async (task: string): Promise<Place> => {
      const enter = inCgroup(await cgroupOfTask(node.machine, ID, task));
      return {
        ...common,
        ...named("host"),
        reach: "machine",
        ips: common.nodeIps,
        innerIps: INNER_IPS,
        mapped: [],
        enter,
      };
    };
    if (network === "host") return [await onHost("main")];

    const enter = await node.enter(ID, task);
    const wiring = `ip link set lo up; ip route add ${subnetOf(node)} dev eth0`;
    if (reach === "lan") await node.machine.run([...enter, "sh", "-ec", wiring]);
    const ips = (await node.addresses(ID, task)).map(({ ip }) => ip);
    const side = mixed ? [{ ...(await onHost("side")), listens: [SIDE_TASK_PORT], isSideTask: true }] : [];
    return [{ ...common, ...named(network), reach, ips, innerIps: [], mapped, enter }, ...side];
  });
  return (await Promise.all(members)).flat().sort((a, b) => a.name.localeCompare(b.name));
}

export function vocabularyOf(members: Member[]): Vocabulary {
  const known = (key: string) => [...new Set(GROUPS.flatMap((group) => group[key] ?? []))];
  const nodes = members.filter(({ reach, workload }) => reach === "machine" && !workload);
  const [first, second] = nodes.map(({ ips: [address] }) => ({ address }));
  const onLan = members.filter(({ reach, workload }) => reach === "lan" && workload).flatMap(({ ips }) => ips);
  const alone = (ip: string) => `${ip}/${isIPv6(ip) ? 128 : 32}`;
  return {
    namespaces: known("namespace"),
    envs: ["prod", "test"],
    nodes: [...nodes.map(({ name }) => name), "absent"],
    jobs: [...known("job"), "absent"],
    groups: known("group"),
    roles: known("role"),
    labels: Object.keys({ ...USUAL, ...OTHER }),
    ports: [...PORTS, ...PORTS, ...ON_HOST.flatMap(({ listens }) => listens), STATIC_PORT],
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
      { cidr: alone(nodes[0].ips[1]) },
      ...onLan.slice(2, 4).map((ip) => ({ cidr: alone(ip) })),
    ],
  };
}
