// Policy at scale: whom a change wakes, and what that does to the feed's delay.

import type { Lab } from "../lab/lab.ts";
import { until } from "../lab/until.ts";
import { measureDelay } from "./delay.ts";
import { script } from "./rig.ts";
import { count, delayText, ms, row, seconds } from "./rows.ts";
import { startStandIn } from "./stand-in/rig.ts";
import { numberOf } from "./stand-in/shape.js";
import { vitalsText, withVitals } from "./vitals.ts";

const ALLOCATIONS_PER_NODE = 100;
const JOB_SIZE = 50;
const WRITTEN_AT_ONCE = 50;

type PolicyRig = Awaited<ReturnType<typeof startPolicyRig>>;

/** Every job has a policy, which admits the job before it. So a change to `job-0` concerns its own node and `job-1`'s. */
export async function startPolicyRig(lab: Lab, nodes: number) {
  const rig = await startStandIn(lab, { nodes, jobs: ALLOCATIONS_PER_NODE, tidy: true, jobSize: JOB_SIZE });
  const jobs = (nodes * ALLOCATIONS_PER_NODE) / JOB_SIZE;
  const write = (n: number) => {
    const policy = `select: { job: job-${n} }\ningress: [{ from: [{ job: job-${(n + jobs - 1) % jobs} }], ports: [80] }]`;
    return rig.fleet.api.put(`/v1/var/allocwatch/policies/job-${n}`, { Items: { policy } });
  };
  for (let first = 0; first < jobs; first += WRITTEN_AT_ONCE) {
    await Promise.all(Array.from({ length: Math.min(WRITTEN_AT_ONCE, jobs - first) }, (_, n) => write(first + n)));
  }
  return { ...rig, nodes, jobs };
}

export async function measurePolicies(rig: PolicyRig, durationS = 20) {
  const size = `${count(rig.nodes * ALLOCATIONS_PER_NODE)} allocations, ${count(rig.jobs)} policies (stand-in)`;
  const serve = await rig.serve(rig.redis.env, ["--policies"]);
  const startedAt = performance.now();
  const agents = await rig.lab.host.start(script("enforcers.js", serve.api.url, rig.nodes));
  await until(() => agents.stdout.includes("ready"), "every node to have its rules", 120_000);
  row(`First rules for ${count(rig.nodes)} nodes, ${size}`, seconds(performance.now() - startedAt));
  await until(async () => (await serve.api.get("/v1/policies?name=job-0")).nodes.every(({ current }) => current));

  const printed = agents.stdout.length;
  const vitals = await withVitals(rig, serve, () => measureDelay(rig, serve, durationS));
  const answers = [...agents.stdout.slice(printed).matchAll(/^(\d+) (\d+)$/gm)];
  const woken = new Set(answers.map(([, node]) => Number(node)));
  const concerned = new Set(
    rig.fleet.placed.filter(({ job }) => job === "job-0" || job === "job-1").map(({ nodeId }) => numberOf(nodeId)),
  );
  const others = [...woken].filter((node) => !concerned.has(node)).length;
  const { changes } = vitals.result;
  const kilobytes = answers.reduce((sum, [, , bytes]) => sum + Number(bytes), 0) / answers.length / 1000;
  const each = `${(answers.length / changes).toFixed(1)} answers of ${kilobytes.toFixed(0)} kB and ${ms(vitals.cpuMs / changes)} of CPU a change`;
  row(
    `Nodes woken, ${size}`,
    `${woken.size - others} of the ${concerned.size} concerned, and ${others} others; ${each}`,
  );
  row(`Delay, ${size}`, `${delayText(vitals.result)}; ${vitalsText(vitals)}`);
  await Promise.all([agents.stop(), serve.process.stop()]);
}
