import type { Feed } from "../../feed/feed.ts";
import { HttpError } from "../../http/errors.ts";
import { castsDoubt } from "../../model/holding.ts";
import type { Snapshot } from "../../model/message.ts";
import type { Allocation } from "../../model/record.ts";
import { readLog } from "./cursor.ts";
import { currentIndex } from "./not-ready.ts";
import { isStale, type Selection } from "./selection.ts";
import { sortedById } from "./sorted.ts";
import type { Work } from "./work.ts";

/**
 * The selected records as we knew them at a time: today's, with every later event undone. This reaches only as far
 * back as the log. /v1/history serves what is kept for longer.
 */
export async function recordsAt(feed: Feed, selected: Selection, timeMs: number, work: Work): Promise<Snapshot> {
  const latest = currentIndex(feed);
  const slices = work.slices();
  const records = new Map<string, Allocation>();
  await slices.each(feed.candidates(selected), (record) => selected.matches(record) && records.set(record.id, record));
  const undone = new Set<string>();
  let then: { index: number; stale: boolean } | undefined;

  // An index is never below its batch's time, so no later batch lies below this.
  let reached = timeMs * 1000;
  for (let first = true; reached < latest; first = false) {
    const page = (await readLog(feed, reached, selected.keys)).filter(({ index }) => index <= latest);
    const start = page[0]?.prevIndex ?? Number.POSITIVE_INFINITY;
    if (first ? start > reached : start !== reached) {
      throw new HttpError(410, "gone", `the retained log does not reach back to ${new Date(timeMs).toISOString()}`);
    }
    for (const batch of page) {
      reached = batch.index;
      const earlier = Date.parse(batch.time) <= timeMs;
      if (then === undefined && earlier) continue;
      // A stale batch may be catching up on what had already happened by then.
      then ??= { index: batch.prevIndex, stale: batch.stale };
      // An earlier time after a later one: the writer's clock has jumped, and that time has two places in the log.
      then.stale ||= earlier;
      for (const { id, before, after } of batch.events) {
        // An event that concerns the selection on neither side leaves it as it is.
        if (undone.has(id) || ![before, after].some((record) => record && selected.matches(record))) continue;
        undone.add(id);
        if (before !== null && selected.matches(before)) records.set(id, before);
        else records.delete(id);
      }
    }
    await slices.rest();
  }
  const { index, stale } = then ?? { index: latest, stale: isStale(feed, selected) };
  const allocations = await sortedById([...records.values()], slices);
  return { index, stale: stale || feed.gapsAt(timeMs).some((gap) => castsDoubt(gap, allocations)), allocations };
}
