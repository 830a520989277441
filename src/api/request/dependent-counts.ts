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

type Counts = LRUCache<string, { count: DependentCount; stop(): void }>;
const countsByFeed = new WeakMap<Feed, Counts>();

/** Counts the dependents on at least these nodes. It visits records only the first time that it is asked. */
export function countOf(feed: Feed, wanted: Dependents, nodes: readonly string[] | null): DependentCount {
  const counts = countsOf(feed);
  const fewNodes = nodes !== null && nodes.length <= FEW_NODES ? nodes : null;
  const keyOnNodes = `${fewNodes} ${wanted.key}`;
  const known = counts.get(wanted.key) ?? counts.get(keyOnNodes);
  if (known !== undefined) return known.count;

  const start = (counted: Dependents, records: PackedRecord[]): DependentCount => {
    const count = new DependentCount(counted, unpackEach(records));
    const stop = feed.listen(counted, (news) => {
      if (news === "reset") counts.delete(counted.key);
      else if (typeof news === "object") count.apply(news.events);
    });
    counts.set(counted.key, { count, stop });
    return count;
  };
  const everywhere = feed.candidates(wanted);
  if (fewNodes === null || everywhere.length <= FEW_RECORDS) return start(wanted, everywhere);
  // Usually one agent is down. A wide selection would stop everything for as long as it takes to visit a cluster.
  const there = compileSelector({ node: [...fewNodes] });
  const matches: Dependents["matches"] = (record) => there.matches(record) && wanted.matches(record);
  return start({ key: keyOnNodes, keys: there.keys, matches }, feed.candidates(there));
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
