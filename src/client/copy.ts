import type { WriterSettings } from "../feed/writer-settings.ts";
import { Wakeup } from "../loop/wakeup.ts";
import { applyEvents, diff } from "../model/diff.ts";
import type { Batch } from "../model/message.ts";
import type { Allocation } from "../model/record.ts";
import { Records } from "../model/records.ts";
import { type CompiledSelector, compileSelector, type SelectorQuery, selectEvents } from "../model/selector.ts";
import { type OptionalSource, unpublishedMeta } from "../model/selector-keys.ts";
import { DependentCount, dependents, selectionIsStale } from "../model/staleness.ts";
import type { Freshness } from "../model/status.ts";
import { ConfigError } from "../util/errors.ts";
import { Memory, type Shown } from "./memory.ts";
import type { Update } from "./types.ts";

/** About ten megabytes. A consumer that is further behind gets the net change in place of each step. */
const MAX_WAITING = 10_000;

interface Step {
  index: number;
  time: string;
  /** Null is a removal. */
  records: Map<string, Allocation | null>;
  /** A snapshot: what it does not list is gone. */
  isSnapshot: boolean;
}

/**
 * Stands between a transport and the consumer. Events are worked out against what the consumer was last given, so a
 * batch, a new snapshot and a merged backlog all come out alike.
 */
export class Copy {
  /** How far the transport has come. */
  index: number | null = null;
  readonly news = new Wakeup();
  readonly #selector: CompiledSelector;
  readonly #query: SelectorQuery;
  readonly #onError: (error: Error) => void;
  readonly #given = new Map<string, Allocation>();
  readonly #memory = new Memory();
  #last: Update | null = null;
  #steps: Step[] = [];
  #waiting = 0;
  #dependents: Record<OptionalSource, DependentCount>;
  /** Null from a snapshot until the transport says how far to trust it. */
  #freshness: Freshness | null = null;
  /** Why the selector cannot work, while the records lack one of its meta keys. */
  #unpublished: string | null = null;

  constructor(query: SelectorQuery, onError: (error: Error) => void) {
    this.#selector = compileSelector(query);
    this.#query = query;
    this.#dependents = this.#countDependents(new Map());
    this.#onError = onError;
  }

  emptyRecords(): Records {
    return new Records();
  }

  replace(index: number, records: Pick<Records, "get" | "values">): void {
    const remembered = this.#memory.replace(this.allHeld(), records);
    const selected = new Map<string, Allocation>();
    for (const latest of records.values()) {
      const record = remembered.get(latest.id) ?? latest;
      if (this.#selector.matches(record)) selected.set(record.id, record);
    }
    this.index = index;
    this.#freshness = null;
    this.#dependents = this.#countDependents(records);
    this.#queue({ index, time: new Date().toISOString(), records: selected, isSnapshot: true });
  }

  apply({ index, time, events }: Batch): void {
    const records = new Map(selectEvents(events, this.#selector).map(({ id, after }) => [id, after]));
    this.#select(this.#memory.apply(events), records);
    this.index = index;
    for (const count of Object.values(this.#dependents)) count.apply(events);
    if (records.size > 0) this.#queue({ index, time, records, isSnapshot: false });
  }

  /** The newest version of a selected record, whether or not the consumer has taken it. */
  held(id: string): Allocation | undefined {
    const step = this.#steps.findLast(({ records, isSnapshot }) => isSnapshot || records.has(id));
    return (step?.records ?? this.#given).get(id) ?? undefined;
  }

  /** The same of the whole selection. */
  allHeld(): Iterable<Allocation> {
    const held = new Map(this.#given);
    for (const { records, isSnapshot } of this.#steps) {
      if (isSnapshot) held.clear();
      for (const [id, record] of records) {
        if (record === null) held.delete(id);
        else held.set(id, record);
      }
    }
    return held.values();
  }

  /** Whether some record has a part that only the consumer still knows: see memory.ts. */
  get remembers(): boolean {
    return !this.#memory.isEmpty;
  }

  setWriterSettings(settings: WriterSettings | null, index: number): void {
    const unpublished = unpublishedMeta(this.#query, settings?.metaKeys);
    // A key that is lost counts at once. One that is back counts only when we have the records that carry it.
    if (unpublished !== null || index <= (this.index ?? 0)) this.#unpublished = unpublished;
  }

  setFreshness(freshness: Freshness): void {
    this.#freshness = freshness;
    if (this.remembers) this.#correct(this.#memory.setStale(this.#isStale(freshness)));
    this.news.notify();
    const problem = freshness.problem ?? (this.#last && this.#unpublished);
    if (problem !== null) this.#onError(new Error(problem));
  }

  /** The next update, or null while there is nothing to tell. Nothing comes before the first snapshot. */
  take(): Update | null {
    if (this.#freshness === null) return null;
    const unpublished = this.#unpublished;
    if (unpublished !== null && this.#last === null) throw new ConfigError(unpublished);
    // Without its meta key every record would seem to be removed, so the consumer keeps what it has.
    const stale = unpublished !== null || this.remembers || this.#isStale(this.#freshness);
    while (unpublished === null) {
      const step = this.#steps.shift();
      if (step === undefined) break;
      this.#waiting -= step.records.size + 1;
      const { index, time, records, isSnapshot } = step;
      const gone = isSnapshot ? [...this.#given.keys()].filter((id) => !records.has(id)) : [];
      const events = [...gone, ...records.keys()].flatMap(
        (id) => diff(this.#given.get(id) ?? null, records.get(id) ?? null) ?? [],
      );
      if (events.length === 0 && this.#last !== null) continue;
      applyEvents(this.#given, events);
      this.#last = { index, time, stale, events: [], allocations: this.#given };
      return { ...this.#last, events };
    }
    if (this.#last === null || this.#last.stale === stale) return null;
    const index = this.index ?? this.#last.index;
    this.#last = { ...this.#last, index, time: new Date().toISOString(), stale };
    return { ...this.#last, events: [] };
  }

  #select(records: Shown, into: Step["records"]): void {
    for (const [id, record] of records) into.set(id, record && this.#selector.matches(record) ? record : null);
  }

  /** The last step takes them if the consumer has yet to, so that a snapshot which was right stays one update. */
  #correct(records: Shown): void {
    if (records.size === 0) return;
    const last = this.#steps.pop();
    this.#waiting -= last === undefined ? 0 : last.records.size + 1;
    const step = last ?? {
      index: this.index ?? 0,
      time: new Date().toISOString(),
      records: new Map(),
      isSnapshot: false,
    };
    this.#select(records, step.records);
    this.#queue(step);
  }

  #isStale(freshness: Freshness): boolean {
    return selectionIsStale(freshness, this.#selector.mayMatch, (source) => this.#dependents[source]);
  }

  #countDependents(records: Pick<Records, "values">): Record<OptionalSource, DependentCount> {
    const count = (source: OptionalSource): DependentCount =>
      new DependentCount(dependents(this.#query, source), records.values());
    return { consul: count("consul"), agents: count("agents"), checks: count("checks") };
  }

  #queue(step: Step): void {
    this.#steps.push(step);
    this.#waiting += step.records.size + 1;
    // Records that lose a meta key and get it back must not come out as removed and added.
    if (this.#waiting > MAX_WAITING || this.#unpublished !== null) {
      const merged = this.#steps.reduce((earlier, later) => this.#merge(earlier, later));
      this.#steps = [merged];
      this.#waiting = merged.records.size + 1;
    }
    this.news.notify();
  }

  #merge({ records, isSnapshot }: Step, later: Step): Step {
    if (later.isSnapshot) return later;
    for (const [id, record] of later.records) {
      // What came and went unseen leaves no trace, which is what bounds the backlog.
      if (record === null && !this.#given.has(id)) records.delete(id);
      else records.set(id, record);
    }
    return { ...later, records, isSnapshot };
  }
}
