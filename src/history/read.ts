import type { Gap, HistoryPage, Holding } from "../model/holding.ts";
import { causeOf, SILENT_MS, type TimedGap, touches } from "./gaps.ts";
import { type HistoryStore, position, type Search, type StoredHolding } from "./store.ts";

/** A search that no index helps stops after this long, and its caller asks for the next page. */
const SEARCH_MS = 1_000;
/** Past this many, the rest of the time that was asked for counts as one gap. */
const MOST_GAPS = 1_000;

/** One page of the history. `stale`: the feed is, so the time since the writer's last word is a gap. */
export async function readHistory(
  store: HistoryStore,
  search: Search,
  limit: number,
  stale: boolean,
): Promise<HistoryPage> {
  // Read before the holdings, so that no time counts as watched whose holdings came too late for the search.
  const before = await store.state();
  const { entries, next } = await findEntries(store, search, limit);
  const closed = await store.gaps(search.fromMs, MOST_GAPS);
  // And read after them, since the oldest may have been forgotten meanwhile.
  const sinceMs = (await store.state())?.sinceMs;
  const holdings = entries.map(asHolding);
  if (before === null || sinceMs === undefined) {
    return { holdings, gaps: [{ from: null, to: null, reason: "unrecorded" }], since: null, next };
  }

  const { watchedAtMs, reason, nodes, notedAtMs } = before.progress;
  const gaps: TimedGap[] = [...closed];
  const last = closed[MOST_GAPS - 1];
  if (last !== undefined) gaps.push({ fromMs: last.toMs, toMs: null, reason: "stale" });
  if (reason !== null) gaps.push({ fromMs: watchedAtMs, toMs: null, reason, nodes });
  if (reason !== "stale" && (stale || Date.now() - notedAtMs > SILENT_MS)) {
    gaps.push({ fromMs: notedAtMs, toMs: null, reason: "stale" });
  }
  const touching = merged(gaps)
    .map((gap) => ({ ...gap, fromMs: Math.max(gap.fromMs, sinceMs) }))
    .filter((gap) => touches(gap, search.fromMs, search.toMs))
    .map((gap): Gap => ({ from: iso(gap.fromMs), to: gap.toMs === null ? null : iso(gap.toMs), ...causeOf(gap) }));
  if (search.fromMs < sinceMs) touching.unshift({ from: null, to: iso(sinceMs), reason: "unrecorded" });
  return { holdings, gaps: touching, since: iso(sinceMs), next };
}

/** In the order of their starts. Those of one cause that overlap, as when an agent fails twice running, become one. */
function merged(gaps: TimedGap[]): TimedGap[] {
  const all: TimedGap[] = [];
  const latest = new Map<string, TimedGap>();
  for (const gap of gaps.toSorted((a, b) => a.fromMs - b.fromMs)) {
    const cause = JSON.stringify(causeOf(gap));
    const before = latest.get(cause);
    if (before === undefined || (before.toMs !== null && before.toMs < gap.fromMs)) {
      const copy = { ...gap };
      all.push(copy);
      latest.set(cause, copy);
    } else before.toMs = before.toMs === null || gap.toMs === null ? null : Math.max(before.toMs, gap.toMs);
  }
  return all;
}

async function findEntries(
  store: HistoryStore,
  search: Search,
  limit: number,
): Promise<{ entries: StoredHolding[]; next: string | null }> {
  const deadline = performance.now() + SEARCH_MS;
  const entries: StoredHolding[] = [];
  let next = search.after;
  do {
    const found = await store.search({ ...search, after: next });
    entries.push(...found.entries);
    next = found.next;
  } while (next !== null && entries.length <= limit && performance.now() < deadline);
  if (entries.length <= limit) return { entries, next };
  return { entries: entries.slice(0, limit), next: position(entries[limit - 1] as StoredHolding) };
}

function asHolding({ ip, scope, conflict, allocation, fromMs, toMs }: StoredHolding): Holding {
  return { ip, scope, conflict, allocation, from: iso(fromMs), to: toMs === null ? null : iso(toMs) };
}

function iso(timeMs: number): string {
  return new Date(timeMs).toISOString();
}
