import { setImmediate } from "node:timers/promises";
import { isDeepStrictEqual } from "node:util";
import type { Logger } from "pino";
import { specWeight } from "../evidence/limits.ts";
import { type Feed, fileRecords } from "../feed/feed.ts";
import { type AllocationRow, type Commit, type Inheritance, rowWeight, type Store } from "../feed/store.ts";
import { diffTables, type TableChange, type Tables } from "../feed/tables.ts";
import type { TimedGap } from "../history/gaps.ts";
import type { Recorder } from "../history/recorder.ts";
import { Slices } from "../loop/slices.ts";
import { diff, split } from "../model/diff.ts";
import { type AllocationEvent, type Batch, heartbeat, type Message, nextIndex, reset } from "../model/message.ts";
import type { Allocation } from "../model/record.ts";
import { type Freshness, feedIsStale } from "../model/status.ts";
import { eventWeight, pagesOf } from "../model/weight.ts";
import type { Meter } from "../util/meter.ts";
import { MultiMap } from "../util/multimap.ts";
import type { Clock } from "./clock.ts";
import type { Lease } from "./lease.ts";
import type { Ledger } from "./ledger.ts";

const EVIDENCE_PER_COMMIT = 500;

/** What one term as the writer works with. */
export interface Term {
  feed: Feed;
  store: Store;
  lease: Lease;
  clock: Clock;
  /** Null when no history is kept. */
  recorder: Recorder | null;
  meter: Meter;
  log: Logger;
}

const STALE: Freshness = { stale: true, problem: null, sources: [] };

/** Brings the published snapshot level with the ledger: first in the store, and then in this replica's feed. */
export class SnapshotWriter {
  /** The stored snapshot is missing or damaged, so no batch can follow it. */
  mustRebuild: boolean;
  /** What readers of the store were last told. */
  announced = STALE;
  /** The records that were inherited without evidence. Each stands as it is until `release`. */
  readonly held = new Set<string>();
  readonly #term: Term;
  readonly #ledger: Ledger;
  /** The evidence that is stored, which need not be written again. */
  readonly #inherited: Inheritance["evidence"];
  #publishedTables: Tables | null = null;
  /** The highest index that we know of. A higher one in the store is another writer's. */
  #highest: number;
  /** The batch whose commit has begun and not been confirmed. */
  #doubtful: { batch: Batch; tables: TableChange[] } | null = null;

  constructor(term: Term, ledger: Ledger, { intact, index, evidence, tables }: Inheritance) {
    this.#term = term;
    this.#ledger = ledger;
    this.#inherited = evidence;
    this.mustRebuild = !intact;
    this.#highest = Math.max(index, term.feed.index ?? 0);
    for (const id of term.feed.records.keys()) if (!evidence.has(id)) this.held.add(id);
    for (const [name, rows] of tables) ledger.setTable(name, rows);
  }

  /** The sources have said what they know of a held record. */
  release(id: string): void {
    this.held.delete(id);
    this.#ledger.touch(id);
  }

  /** Publishes what has changed, as batches. `freshness` speaks for all that the ledger holds. */
  async publishChanges(freshness: Freshness): Promise<void> {
    const { feed } = this.#term;
    // Tables go first, so that a policy is in force before the addresses that arrived with it.
    await this.publishTables(freshness);

    const unsent = new Map<string, AllocationRow & { event: AllocationEvent | null }>();
    try {
      await this.#takeAll(({ id, record, evidence }) => {
        if (this.held.has(id)) return;
        const event = diff(feed.records.get(id) ?? null, record);
        if (event !== null) unsent.set(id, { id, record, evidence, event });
        else if (evidence === null || isDeepStrictEqual(evidence, this.#inherited.get(id))) unsent.delete(id);
        else unsent.set(id, { id, evidence, event });
      });
      this.#inherited.clear();
      const events = [...unsent.values()].flatMap(({ event }) => event ?? []);
      const weightOf = (event: AllocationEvent): number =>
        eventWeight(event) + specWeight(this.#ledger.get(event.id) ?? null);
      for (const part of split(events, undefined, weightOf)) {
        const rows = part.flatMap(({ id }) => unsent.get(id) ?? []);
        await this.#publish(part, rows, [], freshness);
        for (const { id } of part) unsent.delete(id);
        // Without Redis nothing above waits, and readers would not be served until the last part.
        if (part.length < events.length) await setImmediate();
      }
      // Evidence that changed no record is stored too, so that the next writer reads only what has changed since.
      const weighed = ({ id, evidence }: AllocationRow): number => rowWeight({ id, evidence, record: feed.held(id) });
      for (const quiet of pagesOf([...unsent.values()], EVIDENCE_PER_COMMIT, weighed)) await this.commitQuietly(quiet);
    } catch (error) {
      for (const id of unsent.keys()) this.#ledger.touch(id);
      throw error;
    }
  }

  async publishTables(freshness: Freshness): Promise<void> {
    const wanted = this.#ledger.tables;
    const tables = wanted === this.#publishedTables ? [] : diffTables(this.#term.feed.tables, wanted);
    if (tables.length > 0) await this.#publish([], [], tables, freshness);
    this.#publishedTables = wanted;
  }

  /** Publishes the ledger as a new snapshot. */
  async rebuild(freshness: Freshness): Promise<void> {
    const { feed, store, clock, recorder, log } = this.#term;
    for (const { placement } of this.#ledger.all()) this.#ledger.touch(placement.id);
    const rows = new Map<string, AllocationRow>();
    const records = new Map<string, Allocation>();
    await this.#takeAll((row) => {
      if (row.record === null) for (const taken of [rows, records]) taken.delete(row.id);
      else {
        rows.set(row.id, row);
        records.set(row.id, row.record);
      }
    });
    const { tables } = this.#ledger;
    const filed = new MultiMap<string>();
    await this.#slices().each(records.values(), (record) => fileRecords([record], filed));
    this.#highest = nextIndex(this.#highest, clock.now());
    const message = reset(this.#highest, feedIsStale(freshness), clock.now());
    await store.rebuild({ message, rows: [...rows.values()], tables, sources: freshness.sources });
    feed.replace(message.index, records, tables, filed);
    recorder?.restart();
    this.mustRebuild = false;
    this.announced = freshness;
    this.held.clear();
    this.#inherited.clear();
    log.info({ allocations: rows.size, index: message.index }, "built a new snapshot");
  }

  /** Publishes a heartbeat, and stores how the sources are doing. */
  async announce(freshness: Freshness, gaps: readonly TimedGap[]): Promise<void> {
    const { sources, stale } = freshness;
    const message = this.#heartbeat(freshness);
    await this.#commit({ message, publish: true, onlyUnread: message.stale && !stale, sources, gaps });
    this.announced = freshness;
  }

  /** A commit that subscribers do not hear of. It renews the lease, and carries what the history has to write. */
  commitQuietly(rows: AllocationRow[] = []): Promise<void> {
    return this.#commit({ message: this.#heartbeat(this.announced), publish: false, rows });
  }

  async keepLease(): Promise<void> {
    const { lease } = this.#term;
    if (lease.due) await (this.mustRebuild ? lease.renew() : this.commitQuietly());
  }

  /** After a failed or doubtful write, finds out where the store stands. False if we are no longer the writer. */
  async recover(): Promise<boolean> {
    const { feed, store, lease, recorder } = this.#term;
    if (!(await lease.take())) return false;
    const storedIndex = await store.latest();
    if (storedIndex !== null && storedIndex > this.#highest) return false;
    if (storedIndex === this.#doubtful?.batch.index) this.#confirm(this.#doubtful);
    this.#doubtful = null;
    if (storedIndex !== feed.index) this.mustRebuild = true;
    recorder?.restart();
    // Taking the lease has marked the feed stale, and so it stays until all that has piled up is out.
    this.announced = STALE;
    return true;
  }

  /** All of a large cluster at once would block us until the lease had lapsed. */
  #slices(): Slices {
    return new Slices(async () => {
      await setImmediate();
      await this.keepLease();
    });
  }

  /** Empties the ledger. */
  async #takeAll(visit: (row: Required<AllocationRow>) => void): Promise<void> {
    const slices = this.#slices();
    for (;;) {
      for (const row of this.#ledger.take(() => slices.due)) visit(row);
      if (this.#ledger.settled) return;
      await slices.rest();
    }
  }

  async #publish(
    events: AllocationEvent[],
    rows: AllocationRow[],
    tables: TableChange[],
    freshness: Freshness,
  ): Promise<void> {
    // After an outage, the feed is fresh only once every part of the change is out. A heartbeat then says so.
    const before = this.#heartbeat(this.announced);
    this.#highest = nextIndex(this.#highest, Date.parse(before.time));
    const stale = before.stale || feedIsStale(freshness);
    const batch: Batch = { ...before, type: "batch", index: this.#highest, prevIndex: before.index, stale, events };
    this.#doubtful = { batch, tables };
    await this.#commit({ message: batch, publish: true, rows, tables, ...(freshness.stale && { onlyUnread: false }) });
    this.#confirm({ batch, tables });
  }

  #confirm({ batch, tables }: { batch: Batch; tables: TableChange[] }): void {
    this.#doubtful = null;
    this.#term.feed.apply(batch, tables);
    this.#term.meter.published(batch.events.length);
  }

  #heartbeat(freshness: Freshness): Message {
    return heartbeat(this.#term.feed.index ?? 0, feedIsStale(freshness), this.#term.clock.now());
  }

  async #commit(commit: Omit<Commit, "trimAtMs" | "history">): Promise<void> {
    const { store, lease, clock, recorder } = this.#term;
    const onlyUnread = feedIsStale(this.announced) && !this.announced.stale;
    const trimAtMs = clock.trimTime();
    const history = recorder?.write(commit.message, trimAtMs);
    const problem = await store.commit({ onlyUnread, ...commit, history, trimAtMs });
    lease.renewed();
    if (history !== undefined) recorder?.written(problem);
  }
}
