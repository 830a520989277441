import { Wakeup } from "./wakeup.ts";

/** Sleeps, and returns early without an error when the signal aborts. */
export async function pause(ms: number, signal: AbortSignal): Promise<void> {
  if (ms > 0) await new Wakeup().wait(signal, ms);
}

/** Doubles from 100 ms. The cap is low because what we watch is stale until we retry; jitter keeps replicas apart. */
export function backoffMs(failures: number, capMs = 2_000): number {
  return Math.min(capMs, 100 * 2 ** (failures - 1)) * (0.75 + Math.random() / 4);
}
