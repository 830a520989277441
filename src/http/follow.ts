import { setImmediate } from "node:timers/promises";
import { backoffMs, pause } from "../loop/pause.ts";

export interface Followed {
  /** Asks once, acts on the answer, and returns its index. `index` is undefined when the answer must come at once. */
  ask(index: number | undefined): Promise<number>;
  failed(error: unknown): void | Promise<void>;
  /** The least time from one question to the next, so that a busy index cannot make us hammer the server. */
  floorMs(): number;
}

/** The rules of a blocking query, for every source. */
export async function follow(signal: AbortSignal, followed: Followed): Promise<void> {
  let index: number | undefined;
  let failures = 0;
  while (!signal.aborted) {
    const askedAt = performance.now();
    try {
      // The answer's index stands even if it fell. Blocking on 0 would return at once.
      index = Math.max(1, await followed.ask(index));
      failures = 0;
      // undici frees a connection one turn of the event loop after its answer, and would meanwhile open another.
      await setImmediate();
      await pause(askedAt + followed.floorMs() - performance.now(), signal);
    } catch (error) {
      if (signal.aborted) return;
      // The next server may have another history, in which our index would block.
      index = undefined;
      await followed.failed(error);
      await pause(backoffMs(++failures), signal);
    }
  }
}

export function blockOn(index: number | undefined, waitMs: number): { index: number; waitMs: number } | undefined {
  return index === undefined ? undefined : { index, waitMs };
}
