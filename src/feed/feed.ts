import { type TimedGap, touches } from "../history/gaps.ts";
import type { AllocationEvent, Batch } from "../model/message.ts";
import { type PackedRecord, unpackEach } from "../model/packed-record.ts";
import { type Allocation, compareText } from "../model/record.ts";
import type { Records } from "../model/records.ts";
import { lookupKeys, type Matcher } from "../model/selector.ts";
import { type Freshness, staleness } from "../model/status.ts";
import { MultiMap } from "../util/multimap.ts";
import { FiledRecords } from "./filed-records.ts";
import { Log, RECENT_EVENTS, type Retention } from "./log.ts";
import { applyTableChanges, type FeedTable, type TableChange, type Tables } from "./tables.ts";
import { type WriterSettings, writerSettingsIn } from "./writer-settings.ts";

/** The store that all replicas share, as far as a reader of the feed needs it. */
export interface Archive {
  /** A page of the stored batches above `index`. An event in which none of `mentions` occurs may be left out. */
  above(index: number, mentions?: string[]): Promise<Batch[]>;
  /** The newest stored index; null when there is no snapshot. */
  latest(): Promise<number | null>;
}

/** A batch with a selected record, a new snapshot, or a change in what is stale. */
export type News = Batch | "reset" | "freshness";

interface Listener {
  selector: Matcher;
  hear(news: News): void;
}

/** The feed's freshness is set every second. After this long without that, the process itself was frozen. */
const FRESH_FOR_MS = 7_000;
const EVERYTHING = ["*"];

/** The snapshot and the ordered log, in memory. The writer keeps it on one replica, and Redis's reader on the others. */
export class Feed {
  readonly archive: Archive | null;
  readonly #retention: Retention;
  #index: number | null = null;
  #records = new FiledRecords();
  #tables: Tables = new Map();
  #writerSettings: WriterSettings | null = null;
  #log: Log;
  #freshness: Freshness = { stale: true, problem: null, sources: [] };
  #freshnessSetAt = 0;
  #gaps: readonly TimedGap[] = [];
  readonly #listeners = new Set<Listener>();
  readonly #listenersByKey = new MultiMap<Listener>();
  readonly #tableListeners = new Set<(changes: readonly TableChange[] | "reset") => void>();

  constructor(retention: Retention, archive: Archive | null) {
    this.archive = archive;
    this.#retention =
      archive === null ? retention : { ...retention, events: Math.min(retention.events, RECENT_EVENTS) };
    this.#log = new Log(this.#retention, 0);
  }

  /** Null until the first snapshot is complete. */
  get index(): number | null {
    return this.#index;
  }

  get records(): Omit<Records, "put"> {
    return this.#records;
  }

  held(id: string): Allocation | undefined {
    return this.#records.get(id);
  }

  get tables(): Tables {
    return this.#tables;
  }

  /** Null while it is unknown: it was never written, or Redis has lost it. */
  table(name: string): FeedTable | null {
    return this.#tables.get(name) ?? null;
  }

  /** Null while it is unknown, as in a snapshot that an earlier release stored. `listenToTables` hears of a change. */
  get writerSettings(): WriterSettings | null {
    return this.#writerSettings;
  }

  get freshness(): Freshness {
    return performance.now() - this.#freshnessSetAt < FRESH_FOR_MS
      ? this.#freshness
      : { ...this.#freshness, stale: true };
  }

  /** The gaps in which something could have come and gone unseen between these times. */
  gapsDuring(fromMs: number, toMs = fromMs): TimedGap[] {
    return this.#gaps.filter((gap) => touches(gap, fromMs, toMs));
  }

  /** The selected records, by ID. */
  select(selector: Matcher): Allocation[] {
    return [...unpackEach(this.candidates(selector))]
      .filter((record) => selector.matches(record))
      .sort((a, b) => compareText(a.id, b.id));
  }

  /** The records that are filed under these keys, or all of them, in a new array and in no order. */
  candidates({ keys }: Pick<Matcher, "keys">): PackedRecord[] {
    return this.#records.under(keys);
  }

  /**
   * A page of the batches above `index`, up to our own. The caller checks that the first one begins where it must.
   * With a selection's `keys`, events that cannot concern it may be left out.
   */
  async above(index: number, keys: Matcher["keys"] = null): Promise<Batch[]> {
    // A key is `<name>:<text>`, and a record that is filed under it has that text in one of its fields.
    const mentions = keys?.map((key) => key.slice(key.indexOf(":") + 1));
    const page = this.#log.above(index) ?? (await this.archive?.above(index, mentions)) ?? [];
    return page.filter((batch) => batch.index <= (this.#index ?? 0));
  }

  /** The weight of the batches above `index`; infinite if they are not all in memory. */
  eventsAbove(index: number): number {
    return this.#log.eventsAbove(index);
  }

  /** Calls `hear` with each piece of news, until the returned function is called. */
  listen(selector: Matcher, hear: (news: News) => void): () => void {
    const listener = { selector, hear };
    const keys = selector.keys ?? EVERYTHING;
    this.#listeners.add(listener);
    for (const key of keys) this.#listenersByKey.add(key, listener);
    return () => {
      this.#listeners.delete(listener);
      for (const key of keys) this.#listenersByKey.delete(key, listener);
    };
  }

  /** Calls `hear` with each change to the tables, until the returned function is called. */
  listenToTables(hear: (changes: readonly TableChange[] | "reset") => void): () => void {
    this.#tableListeners.add(hear);
    return () => this.#tableListeners.delete(hear);
  }

  emptyRecords(): FiledRecords {
    return new FiledRecords();
  }

  replace(index: number, records: FiledRecords, tables: Tables = new Map()): void {
    this.#setTables(tables);
    this.#index = index;
    this.#records = records;
    this.#log = new Log(this.#retention, index);
    this.#tellAll("reset");
    for (const hear of [...this.#tableListeners]) hear("reset");
  }

  apply(batch: Batch, changes: readonly TableChange[] = []): void {
    const woken = new Set<Listener>();
    for (const event of batch.events) {
      this.#records.put(event.id, event.after);
      if (woken.size === this.#listeners.size) continue;
      const before = event.before === null ? [] : lookupKeys(event.before);
      const after = event.after === null ? [] : lookupKeys(event.after);
      for (const key of new Set([...before, ...after, `id:${event.id}`, ...EVERYTHING])) {
        for (const listener of this.#listenersByKey.get(key)) {
          if (!woken.has(listener) && concerns(event, listener.selector)) woken.add(listener);
        }
      }
    }
    this.#index = batch.index;
    this.#log.append(batch);
    if (changes.length > 0) this.#setTables(applyTableChanges(this.#tables, changes));
    for (const listener of woken) listener.hear(batch);
    if (changes.length > 0) for (const hear of [...this.#tableListeners]) hear(changes);
  }

  setFreshness(freshness: Freshness, gaps = this.#gaps): void {
    this.#gaps = gaps;
    const changed = staleness(freshness) !== staleness(this.freshness);
    this.#freshness = freshness;
    this.#freshnessSetAt = performance.now();
    if (changed) this.#tellAll("freshness");
  }

  #setTables(tables: Tables): void {
    this.#tables = tables;
    this.#writerSettings = writerSettingsIn(tables);
  }

  #tellAll(news: News): void {
    for (const listener of [...this.#listeners]) listener.hear(news);
  }
}

function concerns({ before, after }: AllocationEvent, { matches }: Matcher): boolean {
  return (before !== null && matches(before)) || (after !== null && matches(after));
}

/** Selects one allocation. */
export function byId(id: string): Matcher {
  return { keys: [`id:${id}`], matches: (record) => record.id === id };
}
