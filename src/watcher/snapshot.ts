import { setImmediate } from "node:timers/promises";
import type { Logger } from "pino";
import type { Evidence } from "../evidence/evidence.ts";
import { specWeight } from "../evidence/limits.ts";
import { type PackedEvidence, unpackEvidence, versionOf } from "../evidence/packed.ts";
import type { Feed } from "../feed/feed.ts";
import type { FiledRecords } from "../feed/filed-records.ts";
import { type AllocationRow, type Commit, type Inheritance, rowWeight, type Store } from "../feed/store.ts";
import { diffTables, type TableChange, type Tables } from "../feed/tables.ts";
import type { TimedGap } from "../history/gaps.ts";
import type { Recorder } from "../history/recorder.ts";
import { Slices } from "../loop/slices.ts";
import { eventBetween } from "../model/diff.ts";
import { type AllocationEvent, type Batch, heartbeat, type Message, nextIndex, reset } from "../model/message.ts";
import { type PackedRecord, packRecord, unpackRecord } from "../model/packed-record.ts";
import { type Freshness, feedIsStale } from "../model/status.ts";
import { eventWeight, pagesOf } from "../model/weight.ts";
import { anchored } from "../util/anchor.ts";
import type { Meter } from "../util/meter.ts";
import { batchesOf } from "./batches.ts";
import type { Clock } from "./clock.ts";
import type { Lease } from "./lease.ts";
import type { Ledger, TakenRow } from "./ledger.ts";

/** The weight of the rows that go to the store in one call. */
const PAGE_ROWS = 100;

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

/** A change that is still to be published. Null is an allocation that has ended. */
interface Unsent {
  record: PackedRecord | null;
  evidence: PackedEvidence | null;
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
  /** The ledger's tables, while the feed's are known to equal them. Unlike the feed's, their rows are the ledger's own. */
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
    for (const [name, rows] of tables) ledger.setTable(name, rows);
  }

  /** Finds the records that were inherited without evidence. Nothing may be published before. */
  async findHeld(): Promise<void> {
    const { feed, lease } = this.#term;
    await lease.slices().each(feed.records.keys(), (id) => this.#inherited.has(id) || this.held.add(id));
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

    // A whole cluster can change at once, so what waits for its turn is packed.
    const changed = new Map<string, Unsent>();
    const quiet = new Map<string, PackedEvidence>();
    const note = ({ id, record, packed: evidence }: TakenRow): void => {
      if (this.held.has(id)) return;
      const published = feed.records.packed(id);
      const packed = record && packRecord(record, published);
      for (const unsent of [changed, quiet]) unsent.delete(id);
      if (packed !== (published ?? null)) changed.set(id, { record: packed, evidence });
      else if (evidence !== null && evidence !== this.#inherited.get(id)) quiet.set(id, evidence);
    };
    try {
      await this.#takeAll((rows) => rows.forEach(note));
      this.#inherited.clear();
      await this.#publishBatches(changed, freshness);
      // Evidence that changed no record is stored too, so that the next writer reads only what has changed since.
      const rowOf = ([id, packed]: [string, PackedEvidence]): AllocationRow => ({
        id,
        evidence: unpackEvidence(packed),
        packed,
      });
      const weightOf = (entry: [string, PackedEvidence]): number =>
        rowWeight({ ...rowOf(entry), record: feed.held(entry[0]) });
      for (const page of pagesOf([...quiet], PAGE_ROWS, weightOf)) await this.commitQuietly(page.map(rowOf));
    } catch (error) {
      for (const id of [...changed.keys(), ...quiet.keys()]) this.#ledger.touch(id);
      throw error;
    }
  }

  /** Takes each allocation out of `changed` once it is published. */
  async #publishBatches(changed: Map<string, Unsent>, freshness: Freshness): Promise<void> {
    const { feed } = this.#term;
    const evidenceOf = (id: string): Evidence | null => {
      const packed = changed.get(id)?.evidence;
      return packed ? unpackEvidence(packed) : null;
    };
    const eventOf = (id: string): AllocationEvent => {
      const packed = changed.get(id)?.record;
      return eventBetween(feed.held(id) ?? null, packed ? unpackRecord(packed) : null);
    };
    const weightOf = (event: AllocationEvent): number => {
      const packed = changed.get(event.id)?.evidence;
      return eventWeight(event) + (packed ? specWeight(versionOf(packed).spec) : 0);
    };
    let slices = this.#slices();
    for (const events of batchesOf([...changed.keys()], eventOf, undefined, weightOf)) {
      if (events.length > 0) {
        const rows = events.map(({ id, after }) => ({
          id,
          record: after,
          evidence: evidenceOf(id),
          packed: changed.get(id)?.evidence ?? null,
        }));
        await this.#publish(events, rows, [], freshness);
        for (const { id } of events) changed.delete(id);
        // Others have had their turn while Redis worked, and get the next while it does again.
        if (feed.archive !== null) slices = this.#slices();
      }
      if (changed.size > 0 && slices.due) await slices.rest();
    }
  }

  async publishTables(freshness: Freshness): Promise<void> {
    const wanted = this.#ledger.tables;
    const tables = diffTables(this.#publishedTables ?? this.#term.feed.tables, wanted);
    // A commit that fails may still have been stored.
    this.#publishedTables = null;
    if (tables.length > 0) await this.#publish([], [], tables, freshness);
    this.#publishedTables = wanted;
  }

  /** Publishes the ledger as a new snapshot. */
  async rebuild(freshness: Freshness): Promise<void> {
    const { feed, store, clock, recorder, log } = this.#term;
    const records = feed.emptyRecords();
    await anchored([records], this.#stageAll(records));
    const { tables } = this.#ledger;
    this.#highest = nextIndex(this.#highest, clock.now());
    const message = reset(this.#highest, feedIsStale(freshness), clock.now());
    await store.rebuild({ message, count: records.size, tables, sources: freshness.sources });
    feed.replace(message.index, records, tables);
    this.#publishedTables = tables;
    recorder?.restart();
    this.mustRebuild = false;
    this.announced = freshness;
    this.held.clear();
    this.#inherited.clear();
    log.info({ allocations: records.size, index: message.index }, "built a new snapshot");
  }

  /** Gives the store all of the ledger, a page at a time, and fills `records`. */
  async #stageAll(records: FiledRecords): Promise<void> {
    const { store } = this.#term;
    await this.#slices().each(this.#ledger.ids(), (id) => this.#ledger.touch(id));
    let [page, weight, first]: [AllocationRow[], number, boolean] = [[], 0, true];
    let staging = Promise.resolve();
    // Each page is worked out while the store takes the one before.
    const send = async (): Promise<void> => {
      await staging;
      staging = store.stage(page, first);
      // Its failure is thrown where it is awaited.
      staging.catch(() => {});
      [page, weight, first] = [[], 0, false];
    };
    await this.#takeAll(async (rows) => {
      for (const row of rows) {
        records.put(row.id, row.record);
        page.push(row);
        weight += rowWeight(row);
        if (weight >= PAGE_ROWS) await send();
      }
    });
    await send();
    await staging;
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
  async #takeAll(visit: (rows: TakenRow[]) => Promise<void> | void): Promise<void> {
    const slices = this.#slices();
    for (;;) {
      const rows = this.#ledger.take(() => slices.due);
      const { settled } = this.#ledger;
      await visit(rows);
      if (settled) return;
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
