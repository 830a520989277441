import type { AllocationEvent } from "./message.ts";
import type { Allocation } from "./record.ts";
import { compileSelector, namesServices, type SelectorQuery } from "./selector.ts";
import { type OptionalSource, selectorKey } from "./selector-keys.ts";
import type { Freshness, Unread } from "./status.ts";

// Which selections a failure makes stale: those whose content it could be hiding a change to.

/** The records through which a failure of one source would affect a selection. */
export interface Dependents {
  /** Equal keys mean equal dependents. */
  key: string;
  matches(record: Allocation): boolean;
  /** As in `Matcher`. */
  keys: string[] | null;
}

/**
 * While a source fails, the keys that depend on it cannot rule a record out: `ip=10.0.0.1` may be true of any record
 * whose agent is down. So the dependents are those that match the other keys, and that have a use for the source.
 */
export function dependents(query: SelectorQuery, source: OptionalSource): Dependents {
  const others = Object.entries(query).filter(([name]) => !selectorKey(name).sources.includes(source));
  const { matches, keys } = compileSelector(Object.fromEntries(others));
  // A record does not show which services its job declares, so any record may be about to have the one that is named.
  const anyRecord = source === "agents" || (source === "consul" && namesServices(query));
  const needs = source === "checks" ? hasNomadChecks : needsConsul;
  return {
    key: JSON.stringify([source, anyRecord, others]),
    matches: anyRecord ? matches : (record) => needs(record) && matches(record),
    keys,
  };
}

/** The keys of a query that Nomad alone answers. */
export function nomadKeysOf(query: SelectorQuery): SelectorQuery {
  return Object.fromEntries(Object.entries(query).filter(([name]) => selectorKey(name).sources.length === 0));
}

function hasNomadChecks({ services }: Allocation): boolean {
  return services.some(({ provider, health }) => provider === "nomad" && health !== "none");
}

function needsConsul({ services, addressStatus, addresses, health }: Allocation): boolean {
  return (
    health === "pending" ||
    addressStatus === "pending" ||
    addressStatus === "unobserved" ||
    services.some(({ provider }) => provider === "consul") ||
    addresses.some(({ sources }) => sources.includes("consul"))
  );
}

/** Counts dependents by node as they change, so that `stale` can be told without visiting a record. */
export class DependentCount {
  readonly #dependents: Dependents;
  readonly #byNode = new Map<string, number>();

  constructor(dependents: Dependents, records: Iterable<Allocation>) {
    this.#dependents = dependents;
    for (const record of records) this.add(record);
  }

  add(record: Allocation): void {
    this.#step(record, 1);
  }

  apply(events: readonly AllocationEvent[]): void {
    for (const { before, after } of events) {
      this.#step(before, -1);
      this.#step(after, 1);
    }
  }

  /** Whether there is a dependent on one of these nodes. Null stands for all of them. */
  anyOn(nodeIds: readonly string[] | null): boolean {
    return nodeIds === null ? this.#byNode.size > 0 : nodeIds.some((id) => this.#byNode.has(id));
  }

  #step(record: Allocation | null, step: number): void {
    if (record === null || !this.#dependents.matches(record)) return;
    const count = (this.#byNode.get(record.node.id) ?? 0) + step;
    if (count > 0) this.#byNode.set(record.node.id, count);
    else this.#byNode.delete(record.node.id);
  }
}

export function unwellSources({ sources }: Freshness): OptionalSource[] {
  return sources.flatMap(({ name, state }) => (name === "nomad" || state === "ok" ? [] : name));
}

/** `countFor` is asked only about a source that is unwell. Its count may leave out all other nodes. */
export function selectionIsStale(
  { stale, sources }: Freshness,
  mayMatch: (unread: Unread) => boolean,
  countFor: (source: OptionalSource, nodes: readonly string[] | null) => DependentCount,
): boolean {
  return (
    stale ||
    sources.some(({ name, state, nodes, unread }) => {
      if (state === "ok") return false;
      return name === "nomad" ? (unread?.some(mayMatch) ?? true) : countFor(name, nodes).anyOn(nodes);
    })
  );
}
