import { setTimeout as sleep } from "node:timers/promises";
import type { Fleet, Placed } from "./fleet.ts";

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
