import { LRUCache } from "lru-cache";
import type { Feed } from "../../feed/feed.ts";
import { type PackedRecord, unpackEach } from "../../model/packed-record.ts";
import { compileSelector } from "../../model/selector.ts";
import { DependentCount, type Dependents } from "../../model/staleness.ts";

/** A count costs some work at each change, so one that nobody has asked about for this long is dropped. */
const COUNT_UNUSED_MS = 60_000;
/** As many as there can be blocked queries. */
const MAX_COUNTS = 50_000;
/** A count for some nodes is made anew whenever others fail. Past this many, one count for all nodes is less work. */
const FEW_NODES = 30;
/** These take a few milliseconds to visit. */
const FEW_RECORDS = 2_000;

interface Counted {
  count: DependentCount;
  /** False if some records were never visited. The count may then be too low, so only its "yes" holds. */
  whole: boolean;
}

type Counts = LRUCache<string, Counted & { stop(): void }>;
const countsByFeed = new WeakMap<Feed, Counts>();

/** A count whose `anyOn` is right for these nodes. It follows the changes, so that records are seldom visited. */
export function countOf(feed: Feed, wanted: Dependents, nodes: readonly string[] | null): DependentCount {
  const counts = countsOf(feed);
  const fewNodes = nodes !== null && nodes.length <= FEW_NODES ? nodes : null;
  const keyOnNodes = `${fewNodes} ${wanted.key}`;
  for (const key of [wanted.key, keyOnNodes]) {
    const known = counts.get(key);
    if (known?.whole || known?.count.anyOn(nodes)) return known.count;
  }

  const follow = (counted: Dependents, { count, whole }: Counted): DependentCount => {
    const stop = feed.listen(counted, (news) => {
      if (news === "reset") counts.delete(counted.key);
      else if (typeof news === "object") count.apply(news.events);
    });
    counts.set(counted.key, { count, whole, stop });
    return count;
  };
  const everywhere = feed.candidates(wanted);
  if (everywhere.length <= FEW_RECORDS) return follow(wanted, countAll(wanted, everywhere));
  // A wide selection would stop everything for as long as it takes to visit a cluster. Usually the failing nodes are few,
  // or a dependent on one of them is soon found. If many fail and none has one, every record is still visited once.
  if (fewNodes === null) return follow(wanted, countUntilOneOn(nodes, wanted, everywhere));
  const there = compileSelector({ node: [...fewNodes] });
  const matches: Dependents["matches"] = (record) => there.matches(record) && wanted.matches(record);
  const wantedThere = { key: keyOnNodes, keys: there.keys, matches };
  return follow(wantedThere, countAll(wantedThere, feed.candidates(there)));
}

function countAll(wanted: Dependents, records: PackedRecord[]): Counted {
  return { count: new DependentCount(wanted, unpackEach(records)), whole: true };
}

function countUntilOneOn(nodes: readonly string[] | null, wanted: Dependents, records: PackedRecord[]): Counted {
  const failing = nodes && new Set(nodes);
  const count = new DependentCount(wanted, []);
  for (const record of unpackEach(records)) {
    count.add(record);
    const { id } = record.node;
    if ((failing?.has(id) ?? true) && count.anyOn([id])) return { count, whole: false };
  }
  return { count, whole: true };
}

function countsOf(feed: Feed): Counts {
  const counts: Counts =
    countsByFeed.get(feed) ??
    new LRUCache({
      max: MAX_COUNTS,
      ttl: COUNT_UNUSED_MS,
      ttlAutopurge: true,
      updateAgeOnGet: true,
      dispose: ({ stop }) => stop(),
    });
  countsByFeed.set(feed, counts);
  return counts;
}
