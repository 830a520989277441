import { setTimeout as sleep } from "node:timers/promises";
import { benchJob, ENDED, type Fleet, type Placed } from "./fleet.ts";

/** Calls `step` at this rate, not waiting for one call before the next, and then waits for them all. */
export async function steadily(perSecond: number, seconds: number, step: (n: number) => Promise<unknown>) {
  const startedAt = performance.now();
  const steps: Promise<unknown>[] = [];
  for (let n = 0; n < perSecond * seconds; n++) {
    const due = startedAt + (n * 1000) / perSecond - performance.now();
    if (due > 0) await sleep(due);
    steps.push(step(n));
  }
  await Promise.all(steps);
}

/** Gives these allocations of one node new addresses. `sent` hears of each just before the report leaves. */
export function readdress(fleet: Fleet, allocations: Placed[], sent: (placed: Placed) => void = () => {}) {
  for (const placed of allocations) {
    placed.ip = fleet.nextIp();
    sent(placed);
  }
  return fleet.report(allocations);
}

/** Changes addresses at a high rate, in reports of 25 from one node, going round all of the allocations. */
export function flood(fleet: Fleet, perSecond: number, seconds: number, sent?: (placed: Placed) => void) {
  const size = 25;
  const byNode = fleet.placed.toSorted((a, b) => a.nodeId.localeCompare(b.nodeId));
  return steadily(perSecond / size, seconds, (n) => {
    const start = (n * size) % byNode.length;
    return readdress(fleet, byNode.slice(start, start + size), sent);
  });
}

/** Deploys a job of five allocations every 10 s, two at a time, and purges it every 30 s. */
export async function deployments(fleet: Fleet, seconds: number) {
  const endsAt = performance.now() + seconds * 1000;
  for (let version = 0; performance.now() < endsAt; version++) {
    const group = { Update: { MaxParallel: 2, HealthCheck: "task_states" } };
    await fleet.api.put("/v1/jobs", { Job: benchJob("deployed", { count: 5, group, version }) });
    for (const nextAt = Math.min(endsAt, performance.now() + 10_000); performance.now() < nextAt; await sleep(500)) {
      for (const stub of await fleet.stubs("deployed")) {
        if (stub.DesiredStatus === "run" && stub.ClientStatus === "pending") {
          await fleet.report([stub], { DeploymentStatus: { Healthy: true } });
        } else if (stub.DesiredStatus === "stop" && stub.ClientStatus !== "complete") {
          await fleet.report([stub], ENDED);
        }
      }
    }
    if (version % 3 === 2 || performance.now() >= endsAt) await fleet.api.delete("/v1/job/deployed?purge=true");
  }
}
