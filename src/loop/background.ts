import { setImmediate } from "node:timers/promises";

// A change needs several rounds of the event loop on its way from Nomad to its readers. If each round also ran a slice
// of every list, search and scan that is under way, it would wait for all of them several times. So they share one
// queue, which the process has once as it has one event loop, and which stands still while a change goes out.

/** A usual commit takes a third of this. A longer one is a mass change or a slow Redis, and is not waited for. */
const MAX_HOLD_MS = 10;

let lastRound = Promise.resolve();
let hold: Promise<void> | null = null;
let mayHoldAt = 0;

/** Resolves when one slice of background work may run. Each round of the event loop has one, in the order of asking. */
export function backgroundTurn(): Promise<void> {
  lastRound = lastRound.then(async () => {
    do {
      await hold;
      await setImmediate();
    } while (hold !== null);
  });
  return lastRound;
}

/** Keeps background work waiting while `work` runs, but never for more than half of the time. */
export async function aheadOfBackground<T>(work: () => Promise<T>): Promise<T> {
  const heldAt = performance.now();
  if (hold !== null || heldAt < mayHoldAt) return work();
  let release = (): void => {};
  hold = new Promise<void>((resolve) => {
    release = resolve;
  }).then(() => {
    hold = null;
    mayHoldAt = 2 * performance.now() - heldAt;
  });
  const timer = setTimeout(release, MAX_HOLD_MS);
  try {
    return await work();
  } finally {
    clearTimeout(timer);
    release();
  }
}

/** The chunks of an answer, each but the first in a turn of its own. So a short answer waits for nothing. */
export async function* inBackground<T>(chunks: AsyncIterable<T>): AsyncGenerator<T> {
  let first = true;
  for await (const chunk of chunks) {
    if (!first) await backgroundTurn();
    first = false;
    yield chunk;
  }
}
