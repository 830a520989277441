import type { Feed } from "../../feed/feed.ts";
import { mayHide } from "../../history/gaps.ts";
import { HttpError } from "../../http/errors.ts";
import type { Period } from "../../input/logged-time.ts";
import { castsDoubt } from "../../model/holding.ts";
import { idOf, type PackedRecord, packRecord, unpackRecord } from "../../model/packed-record.ts";
import { compileSelector } from "../../model/selector.ts";
import { readLog } from "./cursor.ts";
import { currentIndex } from "./not-ready.ts";
import { isStale, type Selection } from "./selection.ts";
import type { PackedSnapshot } from "./snapshots.ts";
import { sortedById } from "./sorted.ts";
import type { Work } from "./work.ts";

/**
 * The selected records as we knew them at a time: today's, with every later event undone. For a period, those
 * at its end and those that went during it. This reaches only as far back as the log. /v1/history reaches further.
 */
export async function recordsAt(feed: Feed, selected: Selection, period: Period, work: Work): Promise<PackedSnapshot> {
  const [fromMs, toMs] = [period.from.getTime(), period.to.getTime()];
  const latest = currentIndex(feed);
  const slices = work.slices();
  const records = new Map<string, PackedRecord>();
  await slices.each(feed.candidates(selected), (packed) => {
    if (selected.matches(unpackRecord(packed))) records.set(idOf(packed), packed);
  });
  const undone = new Set<string>();
  const during = new Map<string, PackedRecord>();
  let staleDuring = false;
  let then: { index: number; stale: boolean } | undefined;

  // An index is never below its batch's time, so no later batch lies below this.
  let reached = fromMs * 1000;
  for (let first = true; reached < latest; first = false) {
    const page = (await readLog(feed, reached, selected.keys)).filter(({ index }) => index <= latest);
    const start = page[0]?.prevIndex ?? Number.POSITIVE_INFINITY;
    if (first ? start > reached : start !== reached) {
      throw new HttpError(410, "gone", `the retained log does not reach back to ${period.from.toISOString()}`);
    }
    for (const batch of page) {
      reached = batch.index;
      const earlier = Date.parse(batch.time) <= toMs;
      if (then === undefined && earlier) {
        if (Date.parse(batch.time) <= fromMs) continue;
        staleDuring ||= batch.stale;
        for (const { id, before } of batch.events)
          if (before && selected.matches(before)) during.set(id, packRecord(before));
        continue;
      }
      // A stale batch may be catching up on what had already happened by then.
      then ??= { index: batch.prevIndex, stale: batch.stale };
      // An earlier time after a later one: the writer's clock has jumped, and that time has two places in the log.
      then.stale ||= earlier;
      for (const { id, before, after } of batch.events) {
        // An event that concerns the selection on neither side leaves it as it is.
        if (undone.has(id) || ![before, after].some((record) => record && selected.matches(record))) continue;
        undone.add(id);
        if (before !== null && selected.matches(before)) records.set(id, packRecord(before));
        else records.delete(id);
      }
    }
    await slices.rest();
  }
  const { index, stale } = then ?? { index: latest, stale: isStale(feed, selected) };
  for (const [id, packed] of during) if (!records.has(id)) records.set(id, packed);
  const allocations = await sortedById([...records.values()], slices);
  const gaps = feed.gapsDuring(fromMs, toMs).filter((gap) => mayHide(gap, compileSelector(selected.query).mayMatch));
  return { index, stale: stale || staleDuring || gaps.some((gap) => castsDoubt(gap, allocations)), allocations };
}
