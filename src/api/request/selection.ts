import { LRUCache } from "lru-cache";
import { byId, type Feed } from "../../feed/feed.ts";
import { HttpError } from "../../http/errors.ts";
import { unpackEach } from "../../model/packed-record.ts";
import { type CompiledSelector, compileSelector, type Matcher, type SelectorQuery } from "../../model/selector.ts";
import { type OptionalSource, unpublishedMeta } from "../../model/selector-keys.ts";
import { DependentCount, type Dependents, dependents, selectionIsStale } from "../../model/staleness.ts";
import type { SourceStatus } from "../../model/status.ts";
import type { Rights } from "../access/rights.ts";

/** What a query selects of what its caller may see. */
export interface Selection extends CompiledSelector {
  /** Equal keys mean equal selections. */
  key: string;
  query: SelectorQuery;
  dependents(source: OptionalSource): Dependents;
}

/** `id` narrows it to one allocation. */
export function selection(query: SelectorQuery, rights: Rights, id?: string): Selection {
  const limitKey = `${rights.key} ${id ?? ""}`;
  const limited = (matcher: Matcher): Matcher => within(id === undefined ? matcher : both(byId(id), matcher), rights);
  const limitedDependents = (all: Dependents): Dependents => ({ ...limited(all), key: `${limitKey} ${all.key}` });
  const known: Partial<Record<OptionalSource, Dependents>> = {};
  const compiled = compileSelector(query);
  return {
    ...compiled,
    ...limited(compiled),
    key: `${limitKey} ${JSON.stringify(query)}`,
    query,
    mayMatch: (unread) =>
      (unread.namespace === null || rights.sees(unread)) &&
      unread.id === (id ?? unread.id) &&
      compiled.mayMatch(unread),
    dependents(source) {
      known[source] ??= limitedDependents(dependents(query, source));
      return known[source];
    },
  };
}

function within(matcher: Matcher, rights: Rights): Matcher {
  const { namespaces, own } = rights;
  if (namespaces === null) return { keys: matcher.keys, matches: matcher.matches };
  const keys = [...(compileSelector({ namespace: [...namespaces] }).keys ?? []), ...((own && byId(own.id).keys) ?? [])];
  return both(matcher, { keys, matches: (record) => rights.sees(record) });
}

function both(first: Matcher, second: Matcher): Matcher {
  return { keys: first.keys ?? second.keys, matches: (record) => second.matches(record) && first.matches(record) };
}

export function requirePublished(query: SelectorQuery, feed: Feed): void {
  const unpublished = unpublishedMeta(query, feed.writerSettings?.metaKeys);
  if (unpublished !== null) throw new HttpError(400, "unpublished_meta", unpublished);
}

/** A count costs some work at each change, so one that nobody has asked about for this long is dropped. */
const COUNT_UNUSED_MS = 60_000;
/** As many as there can be blocked queries. */
const MAX_COUNTS = 50_000;

type Counts = LRUCache<string, { count: DependentCount; stop(): void }>;
const countsByFeed = new WeakMap<Feed, Counts>();

/** Visits the selection's records only the first time that it is asked while a source is unwell. */
export function isStale(feed: Feed, selected: Selection): boolean {
  return selectionIsStale(feed.freshness, selected.mayMatch, (source) => countOf(feed, selected.dependents(source)));
}

/** The sources whose failure could be hiding a change to the selection. */
export function failingSources(feed: Feed, selected: Selection): SourceStatus[] {
  const count = (source: OptionalSource): DependentCount => countOf(feed, selected.dependents(source));
  return feed.freshness.sources.filter((source) =>
    selectionIsStale({ stale: false, problem: null, sources: [source] }, selected.mayMatch, count),
  );
}

function countOf(feed: Feed, wanted: Dependents): DependentCount {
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
  const known = counts.get(wanted.key);
  if (known !== undefined) return known.count;

  const count = new DependentCount(wanted, unpackEach(feed.candidates(wanted)));
  const stop = feed.listen(wanted, (news) => {
    if (news === "reset") counts.delete(wanted.key);
    else if (typeof news === "object") count.apply(news.events);
  });
  counts.set(wanted.key, { count, stop });
  return count;
}
