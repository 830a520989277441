import { setTimeout as sleep } from "node:timers/promises";
import { job } from "../lab/jobs.ts";
import { until } from "../lab/until.ts";
import { putPolicy, saidToBeEnforced } from "../packets/policies.ts";
import { type Prober, probeAll, startProber } from "../packets/probers.ts";
import type { Cluster } from "./cluster.ts";
import type { Packet } from "./history.ts";

// Packets to a guarded database, throughout the run. It is in the namespace that one fault takes from the token.

const NAMESPACE = "blue";
const PORT = 5432;
const PAUSE_MS = 100;
/** How long a packet that should pass may take on a starved machine. Only a wrong drop uses it up. */
const PATIENCE_MS = 15_000;

/**
 * Each is a job, and its group says whether it may reach `db`. The faults of a node strike the first. The two on its
 * bridge look alike to the database, so it takes that node's guard to tell them apart.
 */
const PARTIES = [
  { name: "db", group: "db", node: 1, network: "cni/logged" },
  { name: "near-friend", group: "friend", node: 1, network: "cni/logged" },
  { name: "far-friend", group: "friend", node: 0, network: "cni/logged" },
  { name: "bridged-friend", group: "friend", node: 0, network: "bridge" },
  { name: "far-stranger", group: "stranger", node: 0, network: "cni/logged" },
  { name: "bridged-stranger", group: "stranger", node: 0, network: "bridge" },
  { name: "bridged-visitor", group: "visitor", node: 0, network: "bridge" },
];

type Party = (typeof PARTIES)[number];
type Running = { id: string; group: string; ip: string; prober: Prober };

export type Traffic = Awaited<ReturnType<typeof startTraffic>>;

const specOf = ({ name, group, node, network }: Party, nodes: Cluster["nodes"]) =>
  job(name, { namespace: NAMESPACE, node: nodes[node].name, network, group: { Name: group } });

const policy = (name: string, from: object[]) => ({
  namespace: NAMESPACE,
  name,
  body: { select: { job: "db" }, ingress: [{ from, ports: [PORT, `${PORT}/udp`] }] },
});

/** Starts the database and its callers, and from then on records what becomes of their packets. */
export async function startTraffic({ lab, nomad, nodes, replicas, bridged }: Cluster, phase: () => number) {
  const packets: Packet[] = [];
  const running = new Map<string, Running>();
  const specs = PARTIES.map((party) => specOf(party, nodes));
  await nodes[0].machine.run(["ip", "route", "add", "10.60.0.0/16", "dev", "eth0"]);
  // The churning jobs of the other namespace are peers too, so the rules never stop changing.
  await putPolicy(nomad.api, policy("friends", [{ group: "friend" }, { namespace: "default" }]));
  await Promise.all(specs.map((spec) => nomad.submit(spec)));

  async function moveIn({ group, network, node: n }: Party, id: string): Promise<Running> {
    const node = nodes[n];
    const [enter, [{ ip }]] = await Promise.all([node.enter(id), node.addresses(id)]);
    if (network === "bridge") bridged.set(id, ip);
    else await node.machine.run([...enter, "ip", "route", "add", "default", "dev", "eth0"]);
    return { id, group, ip, prober: await startProber(node.machine, enter, [PORT]) };
  }

  /** Puts a prober in each allocation that has none. A fault can have had some replaced. */
  async function attend(n: number) {
    const { name } = PARTIES[n];
    const isLive = ({ ClientStatus, DesiredStatus }) => ClientStatus === "running" && DesiredStatus === "run";
    const { ID: id } = await until(async () => (await nomad.allocations(specs[n])).find(isLive), `${name} to run`);
    if (running.get(name)?.id === id) return;
    // A round that is under way would miss the prober that it began with.
    await stop();
    await running.get(name)?.prober.stop();
    running.set(name, await moveIn(PARTIES[n], id));
  }

  /** One round. `verdicts` says, by group, what must become of the packets; the other groups send none. */
  async function send(verdicts: Record<string, Packet["expected"]>, atRest: boolean) {
    const db = running.get("db");
    const probes = [...running].flatMap(([name, { id, group, prober }]) => {
      const expected = verdicts[group];
      const probe = { from: prober, to: db.prober, ip: db.ip, port: PORT, awaited: expected === "pass" };
      return expected ? ["tcp", "udp"].map((protocol) => ({ ...probe, protocol, name, id, expected })) : [];
    });
    const during = phase();
    for (const [n, { result }] of (await probeAll(probes, PATIENCE_MS)).entries()) {
      const { name, id, protocol, expected } = probes[n];
      packets.push({ phase: during, atRest, name: `${protocol} from ${name}`, ends: [id, db.id], expected, result });
    }
  }

  const STANDING = { friend: "pass", stranger: "drop" } as const;
  let sending = { stop: true, done: Promise.resolve() };
  let invited = false;

  async function stop() {
    sending.stop = true;
    await sending.done;
  }

  /** Sends until the next `sendAtRest`. */
  function start() {
    const loop = { stop: false, done: Promise.resolve() };
    loop.done = (async () => {
      while (!loop.stop) await Promise.all([send(STANDING, false), sleep(PAUSE_MS)]);
    })();
    sending = loop;
  }

  return {
    packets,
    start,
    stop,
    /** Starts one more of each stranger, has them join the sending for a round, and stops them. */
    async sendFromNewStrangers() {
      const parties = PARTIES.filter(({ group }) => group === "stranger").map((party) => ({
        ...party,
        name: lab.uniqueName(`new-${party.name}`),
      }));
      const newcomers = await Promise.all(
        parties.map(async (party) => moveIn(party, (await nomad.run(specOf(party, nodes)))[0].ID)),
      );
      // A prober takes part in one round at a time.
      await stop();
      for (const [n, { name }] of parties.entries()) running.set(name, newcomers[n]);
      await send(STANDING, false);
      for (const { name } of parties) running.delete(name);
      start();
      await Promise.all(newcomers.map(({ prober }) => prober.stop()));
      await Promise.all(parties.map((party) => nomad.stop(specOf(party, nodes))));
    },
    /** Gives the visitor its right, or takes it away. Resolves with the Variable. */
    changePolicy: () => putPolicy(nomad.api, policy("visitors", [{ group: invited ? "nobody" : "visitor" }])),
    /** Waits for the parties to be running, each with its prober. */
    attend: () => Promise.all([...PARTIES.keys()].map(attend)),
    /** Once the service says that the policies are enforced as Nomad now has them, tries everyone. */
    async sendAtRest() {
      await saidToBeEnforced(nomad.api, replicas[0].api, { ungated: true });
      await stop();
      const visitors = await nomad.api.fetch(`/v1/var/allocwatch/policies/visitors?namespace=${NAMESPACE}`);
      invited = (await visitors.text()).includes(String.raw`\"visitor\"`);
      await send({ ...STANDING, visitor: invited ? "pass" : "drop" }, true);
    },
  };
}
