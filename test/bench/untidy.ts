// The benchmark's default cluster: untidy, with a failing agent, every feature switched on, and readers of each kind.

import { randomUUID } from "node:crypto";
import type { Lab } from "../lab/lab.ts";
import { until } from "../lab/until.ts";
import { type Serve, script } from "./rig.ts";
import { standInForAgents } from "./stand-in/agents.ts";
import { startStandIn } from "./stand-in/rig.ts";
import { nodeId, TEAMS } from "./stand-in/shape.js";

export type UntidyRig = Awaited<ReturnType<typeof startUntidy>>;

/** See readers.js. */
export interface Reader {
  path: string;
  count?: number;
  everyMs?: number;
  stream?: boolean;
  token?: string;
}

/** The job whose addresses change is a peer of a job on every node, so each change alters every node's rules. */
const POLICIES = [
  { namespace: "default", policy: { select: { job: "job-2" }, ingress: [{ from: [{ job: "job-0" }], ports: [80] }] } },
  ...TEAMS.map((namespace) => ({ namespace, policy: { select: {}, ingress: [{ from: [{ namespace }] }] } })),
];

export async function startUntidy(lab: Lab, nodes: number, jobs: number) {
  const rig = await startStandIn(lab, { nodes, jobs });
  const { api } = rig.fleet;
  const agents = await standInForAgents(rig, { checks: true });
  const tenants: string[] = [];
  for (const Name of TEAMS) {
    await api.put("/v1/namespace", { Name });
    await api.put(`/v1/acl/policy/${Name}`, { Name, Rules: `namespace "${Name}" { capabilities = ["read-job"] }` });
    tenants.push((await api.put("/v1/acl/token", { Type: "client", Policies: [Name] })).SecretID);
  }
  for (const { namespace, policy } of POLICIES) {
    await api.put(`/v1/var/allocwatch/policies/bench?namespace=${namespace}`, {
      Items: { policy: JSON.stringify(policy) },
    });
  }
  const ALLOCWATCH_TOKEN = randomUUID();

  /** Starts these readers in a process of their own. `stop` gives how many answers had each status, and the slowest. */
  async function read(serve: Serve, readers: Reader[]) {
    const child = await lab.host.start(script("readers.js", serve.api.url, JSON.stringify(readers)), {
      env: { ALLOCWATCH_TOKEN },
      ready: ({ stdout }) => stdout.includes("ready"),
    });
    return async function stop() {
      await child.stop();
      const answers = { statuses: {} as Record<string, number>, slowestMs: 0 };
      for (const [, status, tookMs] of child.stdout.matchAll(/^(\w+) (\d+)$/gm)) {
        answers.statuses[status] = (answers.statuses[status] ?? 0) + 1;
        answers.slowestMs = Math.max(answers.slowestMs, Number(tookMs));
      }
      return answers;
    };
  }

  /** Lets the last node's agent fail, or answer again, and waits until the service has noticed. */
  async function setAgentFailing(serve: Serve, failing: boolean) {
    agents.setDown(...(failing ? [nodeId(nodes - 1)] : []));
    const noticed = async () => {
      const agents = (await serve.api.get("/v1/status")).sources.find(({ name }) => name === "agents");
      return failing ? agents.state === "failing" && agents.nodes.length === 1 : agents.state === "ok";
    };
    await until(noticed, "the agents' state", 200_000);
  }

  const usualReaders: Reader[] = [
    { path: "/v1/events?namespace=default&index={index}", stream: true },
    { path: "/v1/allocations?job=job-4&index={index}", everyMs: 0 },
    { path: "/v1/sd/prometheus?job=job-2", everyMs: 5_000 },
    { path: "/v1/sd/traefik?service=job-2", everyMs: 5_000 },
    { path: "/v1/search?q=job-1", everyMs: 3_000 },
    { path: "/v1/history?ip=10.0.0.7" },
    { path: "/metrics", everyMs: 15_000 },
    ...tenants.map((token) => ({ path: "/v1/events?index={index}", everyMs: 0, token })),
  ];

  let running: Serve | undefined;
  /** The service, which the sections on this cluster share, since it takes long to start. */
  async function shared() {
    if (running !== undefined) return running;
    const args = [...agents.args, "--policies", "--accept-nomad-tokens"];
    const env = { ...rig.redis.env, ALLOCWATCH_TOKEN, ALLOCWATCH_AGENT_TOKEN: randomUUID() };
    const serve = await rig.serve(env, args, { confined: true });
    await setAgentFailing(serve, true);
    await read(serve, usualReaders);
    running = serve;
    return serve;
  }
  return { ...rig, shared, read, setAgentFailing };
}
