import { byId, type Child, patch } from "./dom.ts";
import { news } from "./live.ts";
import { note } from "./parts.ts";
import { failedWith, sleep } from "./service.ts";

/** Denials and enforcement change with no event, and a request that failed must be tried again. */
const REFRESH_MS = 3_000;
const SHORTEST_REST_MS = 200;
/** A panel rests this many times as long as its answer took, so a large, busy cluster is searched less often. */
const REST_FACTOR = 5;
/** A request that has timed out must not be followed by a rest of minutes. */
const LONGEST_REST_MS = 10_000;

/**
 * Keeps an element filled with what `panel` gives, until the signal aborts. A panel is a part of a view that asks the
 * service for its own content. Each has its own loop, so one that is slow or failing holds up no other.
 */
export async function keepDrawn(id: string, panel: () => Promise<Child[]>, signal: AbortSignal): Promise<void> {
  for (let drawn = false; !signal.aborted; drawn = true) {
    const changed = nextChange();
    const startedAt = performance.now();
    // While the service is away, what was drawn stays, and the banner says that it is old.
    const children = await panel().catch((error: Error) =>
      drawn && failedWith(error, null) ? null : [note("bad", error.message)],
    );
    if (children !== null && !signal.aborted) patch(byId(id), ...children);
    await sleep(Math.min(LONGEST_REST_MS, SHORTEST_REST_MS + REST_FACTOR * (performance.now() - startedAt)));
    await changed;
    // A hidden tab gets no frames, so it asks for nothing.
    await new Promise(requestAnimationFrame);
  }
}

function nextChange(): Promise<unknown> {
  const signal = AbortSignal.timeout(REFRESH_MS);
  return Promise.race([
    sleep(REFRESH_MS),
    new Promise((resolve) => news.addEventListener("records", resolve, { once: true, signal })),
  ]);
}
