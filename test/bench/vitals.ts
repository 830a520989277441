import { setTimeout as sleep } from "node:timers/promises";
import { cpuSeconds, type Rig, residentMb, type Serve } from "./rig.ts";
import { mb, ms } from "./rows.ts";

const PROBE_MS = 50;

/** Does `work`, and meanwhile watches the service's health check, lease, memory and CPU time, and Redis's memory. */
export async function withVitals<T>(rig: Rig, serve: Serve, work: () => Promise<T>) {
  const { pid } = serve.process;
  const redis = rig.redis.connect();
  const holder = await redis.get("{allocwatch}:lease");
  const vitals = { healthMs: 0, leaseHeld: holder !== null, peakMb: 0, redisPeakMb: 0, cpuMs: 0 };
  const cpuBefore = cpuSeconds(pid);
  let working = true;
  const probe = async (once: () => Promise<void>) => {
    for (; working && serve.process.running; await sleep(PROBE_MS)) await once();
  };
  const [result] = await Promise.all([
    work().finally(() => {
      working = false;
    }),
    probe(async () => {
      const startedAt = performance.now();
      await serve.api.text("/healthz");
      vitals.healthMs = Math.max(vitals.healthMs, performance.now() - startedAt);
    }),
    probe(async () => {
      vitals.peakMb = Math.max(vitals.peakMb, residentMb(pid));
      vitals.leaseHeld &&= (await redis.get("{allocwatch}:lease")) === holder;
      vitals.redisPeakMb = Math.max(vitals.redisPeakMb, await redisMb(redis));
    }),
  ]).finally(() => redis.disconnect());
  return { result, ...vitals, cpuMs: (cpuSeconds(pid) - cpuBefore) * 1000 };
}

export async function redisMb(redis: ReturnType<Rig["redis"]["connect"]>) {
  return Number(/used_memory:(\d+)/.exec(await redis.info("memory"))?.[1]) / 1e6;
}

export function vitalsText({ healthMs, leaseHeld, peakMb }: Awaited<ReturnType<typeof withVitals>>) {
  return `slowest health check ${ms(healthMs)}; lease ${leaseHeld ? "held" : "LOST"}; peak ${mb(peakMb)}`;
}
