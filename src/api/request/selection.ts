import { byId, type Feed } from "../../feed/feed.ts";
import { HttpError } from "../../http/errors.ts";
import { type CompiledSelector, compileSelector, type Matcher, type SelectorQuery } from "../../model/selector.ts";
import { type OptionalSource, unpublishedMeta } from "../../model/selector-keys.ts";
import { type Dependents, dependents, selectionIsStale } from "../../model/staleness.ts";
import type { Freshness, SourceStatus } from "../../model/status.ts";
import type { Rights } from "../access/rights.ts";
import { countOf } from "./dependent-counts.ts";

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

export function isStale(feed: Feed, selected: Selection): boolean {
  return isStaleUnder(feed.freshness, feed, selected);
}

/** The sources whose failure could be hiding a change to the selection. */
export function failingSources(feed: Feed, selected: Selection): SourceStatus[] {
  return feed.freshness.sources.filter((source) =>
    isStaleUnder({ stale: false, problem: null, sources: [source] }, feed, selected),
  );
}

function isStaleUnder(freshness: Freshness, feed: Feed, { mayMatch, dependents }: Selection): boolean {
  return selectionIsStale(freshness, mayMatch, (source, nodes) => countOf(feed, dependents(source), nodes));
}
