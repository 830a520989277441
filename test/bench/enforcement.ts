import { setTimeout as sleep } from "node:timers/promises";
import { REPORT_EVERY_MS } from "../../src/protocol/enforcement-report.ts";
import { startAgent, startServe } from "../lab/allocwatch.ts";
import { build } from "../lab/build.ts";
import type { Api } from "../lab/http.ts";
import { job } from "../lab/jobs.ts";
import type { Lab } from "../lab/lab.ts";
import type { Machine } from "../lab/machine.ts";
import { type Node, startNode } from "../lab/node.ts";
import { program } from "../lab/programs.ts";
import { startRedis } from "../lab/redis.ts";
import { until } from "../lab/until.ts";
import { putPolicy } from "../packets/policies.ts";
import { readdress, steadily } from "./churn.ts";
import { percentiles } from "./delay.ts";
import type { Fleet } from "./fleet.ts";
import { PROFILE, script, startFleet } from "./rig.ts";
import { count, ms, row, times } from "./rows.ts";

export const [BULK_PORT, SHORT_PORT] = [5201, 5202];
const [NODES, JOBS] = [200, 50];

export type Scene = Awaited<ReturnType<typeof startScene>>;

export async function ruleDelayRow(scene: Scene) {
  const { ours, limit, changes, lost } = await measureRuleDelay(scene, 30);
  const basis = `${ms(ours.p50)} and ${ms(ours.p99)} against ${ms(limit.p50)} and ${ms(limit.p99)}`;
  const ratios = `p50 ${times(ours.p50, limit.p50)}, p99 ${times(ours.p99, limit.p99)}`;
  const measure = `From a node's report to the rule, ${count(NODES * JOBS)} peers`;
  row(measure, `${ratios} (${basis}; ${changes} changes, ${lost} lost)`);
}

/**
 * A database on a real node admits every allocation of the simulated nodes. A twin of that node runs the same jobs,
 * with no agent.
 */
export async function startScene(lab: Lab) {
  const [{ nomad, fleet }, main, machine, nft] = await Promise.all([
    startFleet(lab),
    build(lab),
    lab.machine("service"),
    program("nft"),
  ]);
  await fleet.populate(NODES, JOBS, false);

  const argv = [process.execPath, ...PROFILE, main];
  const redis = await startRedis(lab, { machine });
  const serve = await startServe(lab, { argv, machine, args: ["--policies"], env: { ...nomad.env, ...redis.env } });
  // A pool of its own keeps the fleet's system jobs off the real node.
  const config = 'client { node_pool = "real" }';
  const [node, twinNode] = await Promise.all([startNode(nomad, { config }), startNode(nomad, { config })]);
  const agent = await startAgent(node, { argv, args: ["--enforce"], env: serve.env });
  if (PROFILE.length > 0) lab.onClose(() => Promise.all([agent.process.stop(), serve.process.stop()]));
  await standInForAgents(lab, serve.api, fleet);

  const runJobs = async (on: Node, prefix: string) => {
    const [client, guarded, open] = await Promise.all(
      ["client", "guarded", "open"].map(async (name) => {
        const options = { node: on.machine.name, network: "cni/frontend", extra: { NodePool: "real" } };
        const [{ ID }] = await nomad.run(job(prefix + name, options));
        return { enter: await on.enter(ID), ip: (await on.addresses(ID))[0].ip };
      }),
    );
    return { machine: on.machine, client, guarded, open };
  };
  const [enforcing, twin] = await Promise.all([runJobs(node, ""), runJobs(twinNode, "twin-")]);
  const { client, guarded } = enforcing;
  const body = { select: { job: "guarded" }, ingress: [{ from: [{}], ports: [BULK_PORT, SHORT_PORT] }] };
  await putPolicy(nomad.api, { namespace: "default", name: "guarded", body });
  await until(async () => {
    const words = new Set((await node.machine.run([...guarded.enter, nft, "list", "ruleset"])).split(/[\s,]+/));
    return [client, ...fleet.placed].every(({ ip }) => words.has(ip));
  }, "every peer to be in the kernel");
  return { lab, fleet, nft, enforcing, twin };
}

/** A peer gets its rights only while its own node enforces, so each simulated node says that it does. */
async function standInForAgents(lab: Lab, service: Api, fleet: Fleet) {
  const ids = [...new Set(fleet.placed.map(({ nodeId }) => nodeId))];
  const idle = { enforcing: true, index: null, settled: null, awaited: [], staleMs: null, gate: false, error: null };
  service.headers["content-type"] = "application/json";
  const report = (id: string) =>
    service.put(`/v1/node/${id}/enforcement`, { ...idle, addresses: [], unenforced: [], policies: [] });
  for (const id of ids) await report(id);
  let turn = 0;
  const timer = setInterval(() => void report(ids[turn++ % ids.length]).catch(() => {}), REPORT_EVERY_MS / ids.length);
  lab.onClose(() => clearInterval(timer));
}

/**
 * From a node's report of a new address until the kernel announces it in a set: in the database's namespace, and in one
 * that a bare reader of Nomad's stream keeps with one `nft` call a change.
 */
async function measureRuleDelay({ lab, fleet, nft, enforcing: { machine, guarded } }: Scene, seconds: number) {
  const bare = await lab.machine("bare");
  await bare.start(script("bare-rules.js", fleet.api.url, nft), { ready: ({ stdout }) => stdout.includes("ready") });
  const sentAt = new Map<string, number>();
  const monitor = async (on: Machine, enter: string[]) => {
    const started = await on.start([...enter, ...script("monitor.js", nft)]);
    return () => {
      const lines = [...started.stdout.matchAll(/^(\S+) add element .*\{ ([\d.]+)/gm)];
      const delays = lines.map(([, at, ip]) => [ip, Number(at) - sentAt.get(ip)] as const);
      return new Map(delays.filter(([ip]) => sentAt.has(ip)).reverse());
    };
  };
  const [ours, limit] = await Promise.all([monitor(machine, guarded.enter), monitor(bare, [])]);
  const change = (n: number) =>
    readdress(fleet, [fleet.placed[n % fleet.placed.length]], ({ ip }) =>
      sentAt.set(ip, performance.timeOrigin + performance.now()),
    );
  await until(async () => {
    await change(0);
    await sleep(500);
    return ours().size > 0 && limit().size > 0;
  }, "both monitors to listen");
  sentAt.clear();

  await steadily(10, seconds, (n) => change(n + 1));
  await until(() => ours().size === sentAt.size && limit().size === sentAt.size, "every change").catch(() => {});
  return {
    ours: percentiles(ours()),
    limit: percentiles(limit()),
    changes: sentAt.size,
    lost: sentAt.size - ours().size,
  };
}
