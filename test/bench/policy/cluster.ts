import { setTimeout as sleep } from "node:timers/promises";
import PQueue from "p-queue";
import type { Lab } from "../../lab/lab.ts";
import { until } from "../../lab/until.ts";
import type { Serve } from "../rig.ts";
import { startStandIn } from "../stand-in/rig.ts";
import { shapeOf } from "../stand-in/shape.js";
import { now } from "./agent.ts";
import { AGENT_TOKEN, type Agents, startAgents } from "./agents.ts";

export const ALLOCATIONS_PER_NODE = 100;
export const JOB_SIZE = 50;
/** Enough for the starts of all the sections that share a cluster. */
const SPARE = 1_000;

export interface Layout {
  nodes: number;
  network: "bridge" | "cluster";
  namespaces: number;
}

export interface PolicyText {
  namespace: string;
  name: string;
  body: object;
}

export type Cluster = Awaited<ReturnType<typeof startCluster>>;

/** The stand-in, a service in the shipped job's memory, and an agent for each node once `join` has been called. */
export async function startCluster(lab: Lab, layout: Layout) {
  const size = { ...layout, jobs: ALLOCATIONS_PER_NODE, tidy: true, jobSize: JOB_SIZE, monitor: true, spare: SPARE };
  const shape = shapeOf(size);
  const rig = await startStandIn(lab, size);
  const { api } = rig.fleet;
  const namespaces = Array.from({ length: layout.namespaces }, (_, job) => shape.namespaceOf(job));
  for (const Name of [...namespaces.slice(1), "allocwatch"]) await api.put("/v1/namespace", { Name });

  const env = { ...rig.redis.env, ...AGENT_TOKEN };
  const serve = (port = 0) => rig.serve(env, ["--policies"], { confined: true, port });
  const pathOf = ({ namespace, name }: PolicyText) => `/v1/var/allocwatch/policies/${name}?namespace=${namespace}`;
  const forEach = (policies: PolicyText[], call: (policy: PolicyText) => Promise<unknown>) =>
    new PQueue({ concurrency: 20 }).addAll(policies.map((policy) => () => call(policy)));
  let started = 0;

  const cluster = {
    ...rig,
    ...layout,
    service: null as Serve | null,
    agents: null as Agents | null,
    /** Those that the last section has left in force. */
    policies: [] as PolicyText[],
    write: (policies: PolicyText[]) =>
      forEach(policies, (policy) => api.put(pathOf(policy), { Items: { policy: JSON.stringify(policy.body) } })),
    delete: (policies: PolicyText[]) => forEach(policies, (policy) => api.delete(pathOf(policy))),
    /** Allocations of `job-0` that have not started yet. */
    spares: (count: number) => Array.from({ length: count }, () => shape.allocation(shape.total + started++)),

    async start() {
      cluster.service = await serve();
    },

    async join() {
      cluster.agents = await startAgents(lab, cluster.service.api.url, size);
      await cluster.agents.settled({ changed: layout.nodes, quietMs: 200 });
      await cluster.rest();
    },

    /** Waits until the feed has stood still for a while: the agents' first reports change every record. */
    async rest() {
      const index = async () => (await cluster.service.api.get("/v1/status")).index;
      await until(async () => (await index()) === (await sleep(1_000).then(index)), "the feed to rest", 240_000);
    },

    /** From the old process's end until the new one, on the same port, is fresh and has all agents back. */
    async restart() {
      await cluster.agents?.begin();
      await cluster.service.process.stop();
      const since = now();
      cluster.service = await serve(Number(new URL(cluster.service.api.url).port));
      return whenAllAreBack(since);
    },

    /** From the writer's signal to stop until a standby is the writer, is fresh and has all agents. */
    async takeOver() {
      const [writer, standby] = [cluster.service, await serve()];
      await until(() => standby.api.get("/v1/policies?name=none"), "the standby to know the policies");
      await cluster.agents?.moveTo(standby.api.url);
      await cluster.agents?.begin();
      const since = now();
      await writer.process.stop();
      cluster.service = standby;
      const writes = async () => {
        const { role, stale } = await standby.api.get("/v1/status");
        return role === "writer" && !stale;
      };
      await until(writes, "the standby to write", 120_000);
      return whenAllAreBack(since);
    },
  };

  lab.onClose(() => {
    const warnings = lab.processes.flatMap(({ log }) => log.match(/^\{"level":"(warn|error)".*/gm) ?? []);
    for (const line of warnings.slice(0, 10)) console.error(line);
  });

  async function whenAllAreBack(since: number) {
    const freshAt = now();
    const tally = await cluster.agents?.settled();
    return { tookMs: Math.max(freshAt, tally?.currentAt ?? 0) - since, bytes: tally?.bytes ?? 0 };
  }
  return cluster;
}
