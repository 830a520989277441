import { byId, type Child, element, patch } from "./dom.ts";
import { live, news } from "./live.ts";
import { note } from "./parts.ts";
import { isOutage, sleep } from "./service.ts";

/** Denials and enforcement change with no event, and a request that failed must be tried again. */
const REFRESH_MS = 3_000;
const SHORTEST_REST_MS = 200;
/** A panel rests this many times as long as its answer took, so a large, busy cluster is searched less often. */
const REST_FACTOR = 5;
/** A request that has timed out must not be followed by a rest of minutes. */
const LONGEST_REST_MS = 10_000;

type Panel = () => Promise<Child[]>;

/**
 * Keeps an element filled with what `panel` gives, until the signal aborts, and resolves once it is first drawn. A panel
 * is a part of a view that asks the service for its own content. Each has its own loop, so one that is slow or failing
 * holds up no other.
 */
export function keepDrawn(id: string, panel: Panel, signal: AbortSignal): Promise<void> {
  return new Promise((drawn) => void redraw(byId(id), panel, signal, drawn));
}

async function redraw(section: HTMLElement, panel: Panel, signal: AbortSignal, drawn: () => void): Promise<void> {
  let answered = false;
  while (!signal.aborted) {
    const changed = nextChange();
    const startedAt = performance.now();
    let children: Child[];
    try {
      children = await panel();
      answered = true;
    } catch (error) {
      children = afterFailure(section, error as Error, answered);
    }
    if (signal.aborted) return;
    patch(section, ...children);
    drawn();
    await sleep(Math.min(LONGEST_REST_MS, SHORTEST_REST_MS + REST_FACTOR * (performance.now() - startedAt)));
    await changed;
    // A hidden tab gets no frames, so it asks for nothing.
    await new Promise(requestAnimationFrame);
  }
}

/** In an outage, what was drawn stays. `answered` is false if that is the answer to an earlier search or question. */
function afterFailure(section: HTMLElement, error: Error, answered: boolean): Child[] {
  if (!isOutage(error)) return [note("bad", error.message)];
  const kept = [...section.querySelectorAll(":scope > :not(.outdated)")].map((child) => child.cloneNode(true));
  const bannerSaysIt = live.failure !== null && answered;
  const caution = answered ? " This is the last that was known." : " What is below answers what you asked before.";
  const remark = element(
    "p",
    { class: "outdated bad", "data-key": "outdated" },
    error.message,
    kept.length > 0 && caution,
  );
  return [!bannerSaysIt && remark, ...kept];
}

function nextChange(): Promise<unknown> {
  const signal = AbortSignal.timeout(REFRESH_MS);
  return Promise.race([
    sleep(REFRESH_MS),
    new Promise((resolve) => news.addEventListener("records", resolve, { once: true, signal })),
  ]);
}
