import { pause } from "./pause.ts";
import { Retries } from "./retries.ts";

/** The longest wait of a blocking query. Proxies often cut a connection that has been idle for 30 s. */
export const MAX_WAIT_MS = 20_000;

export interface Followed {
  /** Asks once, acts on the answer, and returns its index. `index` is undefined when the answer must come at once. */
  ask(index: number | undefined): Promise<number>;
  failed(error: unknown): void | Promise<void>;
  /** The least time from one question to the next, so that a busy index cannot make us hammer the server. */
  floorMs(): number;
}

/** The rules of a blocking query, for every source. */
export async function follow(signal: AbortSignal, followed: Followed): Promise<void> {
  const retries = new Retries();
  let index: number | undefined;
  while (!signal.aborted) {
    const askedAt = performance.now();
    try {
      // The answer's index stands even if it fell. Blocking on 0 would return at once.
      index = Math.max(1, await followed.ask(index));
      retries.succeeded();
      await pause(askedAt + followed.floorMs() - performance.now(), signal);
    } catch (error) {
      if (signal.aborted) return;
      // The next server may have another history, in which our index would block.
      index = undefined;
      if (retries.failed(error)) await followed.failed(error);
      await pause(retries.waitMs, signal);
    }
  }
}

export function blockOn(
  index: number | undefined,
  waitMs = MAX_WAIT_MS,
): { index: number; waitMs: number } | undefined {
  return index === undefined ? undefined : { index, waitMs: Math.min(waitMs, MAX_WAIT_MS) };
}
