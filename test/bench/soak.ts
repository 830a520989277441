import { deployments, flood } from "./churn.ts";
import { type Rig, residentMb } from "./rig.ts";

const RETAINED_EVENTS = 200_000;
const FILL_PER_SECOND = 1_000;
const SOAK_PER_SECOND = 100;

/** Fills the default retention, then keeps the changes coming. One service has Redis, and one keeps its log in memory. */
export async function measureSoak(rig: Rig, minutes: number) {
  const serves = [await rig.serve(), await rig.serve({})];
  await flood(rig.fleet, FILL_PER_SECOND, (1.05 * RETAINED_EVENTS) / FILL_PER_SECOND);

  const samples: number[][] = serves.map(() => []);
  const sampler = setInterval(() => {
    for (const [n, { process }] of serves.entries()) samples[n].push(residentMb(process.pid));
  }, 1_000);
  await Promise.all([flood(rig.fleet, SOAK_PER_SECOND, minutes * 60), deployments(rig.fleet, minutes * 60)]);
  clearInterval(sampler);

  const mean = (values: number[]) => values.reduce((a, b) => a + b) / values.length;
  const [redis, memory] = samples.map((all) => ({
    firstQuarterMb: mean(all.slice(0, all.length / 4)),
    lastQuarterMb: mean(all.slice(-all.length / 4)),
    mostMb: Math.max(...all),
  }));
  await Promise.all(serves.map(({ process }) => process.stop()));
  return { redis, memory };
}
