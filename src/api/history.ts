import { setImmediate } from "node:timers/promises";
import type { Feed } from "../feed/feed.ts";
import { HttpError } from "../http/errors.ts";
import { type Allocation, compareText } from "../model/record.ts";
import { currentIndex, isStale, readLog, type Selection } from "./cursor.ts";

/** The selected records as we knew them at a time: today's, with every later event undone. */
export async function recordsAt(
  feed: Feed,
  selected: Selection,
  timeMs: number,
): Promise<{ index: number; stale: boolean; allocations: Allocation[] }> {
  const latest = currentIndex(feed);
  const records = new Map(feed.select(selected).map((record) => [record.id, record]));
  const undone = new Set<string>();
  let then: { index: number; stale: boolean } | undefined;

  // An index is never below its batch's time, so no later batch lies below this.
  let reached = timeMs * 1000;
  for (let first = true; reached < latest; first = false) {
    const page = (await readLog(feed, reached)).filter(({ index }) => index <= latest);
    const start = page[0]?.prevIndex ?? Number.POSITIVE_INFINITY;
    if (first ? start > reached : start !== reached) {
      throw new HttpError(410, "gone", `the retained log does not reach back to ${new Date(timeMs).toISOString()}`);
    }
    for (const batch of page) {
      reached = batch.index;
      if (then === undefined && Date.parse(batch.time) <= timeMs) continue;
      // A stale batch may be catching up on what had already happened by then.
      then ??= { index: batch.prevIndex, stale: batch.stale };
      for (const { id, before } of batch.events) {
        if (undone.has(id)) continue;
        undone.add(id);
        if (before !== null && selected.matches(before)) records.set(id, before);
        else records.delete(id);
      }
    }
    await setImmediate();
  }
  const { index, stale } = then ?? { index: latest, stale: isStale(feed, selected) };
  return {
    index,
    stale: stale || feed.wasStaleAt(timeMs),
    allocations: [...records.values()].sort((a, b) => compareText(a.id, b.id)),
  };
}
