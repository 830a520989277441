import { setImmediate } from "node:timers/promises";
import { isDeepStrictEqual } from "node:util";
import type { Logger } from "pino";
import type { Evidence } from "../evidence/evidence.ts";
import type { Feed } from "../feed/feed.ts";
import type { Outages } from "../feed/outages.ts";
import { type Commit, DamagedError, type RedisStore, type Row } from "../feed/redis/store.ts";
import { backoffMs, pause } from "../loop/pause.ts";
import { diff, split } from "../model/diff.ts";
import { ConfigError, describeError } from "../model/errors.ts";
import {
  type AllocationEvent,
  type Batch,
  HEARTBEAT_MS,
  heartbeat,
  type Message,
  nextIndex,
  reset,
} from "../model/message.ts";
import type { Meter } from "../model/meter.ts";
import type { Allocation } from "../model/record.ts";
import { type Freshness, staleness } from "../model/status.ts";
import type { Watcher } from "./watcher.ts";

/** The lease is renewed, and the feed's freshness set, at least this often. */
const TICK_MS = 1_000;
/** With no snapshot to stand in for them, how long Consul and the agents get to answer once Nomad has. */
const OTHER_SOURCES_MS = 10_000;
const EVIDENCE_PER_COMMIT = 500;
/** Some tens of milliseconds of work. */
const ROWS_PER_SLICE = 2_000;

/** Where a term as the writer starts from. */
export interface Inheritance {
  /** The feed's snapshot is the stored one, and the watcher has the evidence for all of it. */
  whole: boolean;
  /** The stored index, or 0. */
  storedIndex: number;
  /** The evidence that is stored, which need not be written again. */
  evidence: Map<string, Evidence>;
  outages: Outages;
}

/** Turns the ledger's changes into batches, and commits them: to Redis if there is one, then to the feed in memory. */
export class Publisher {
  readonly #watcher: Watcher;
  readonly #feed: Feed;
  readonly #store: RedisStore | null;
  readonly #meter: Meter;
  readonly #log: Logger;
  readonly #inherited: Inheritance["evidence"];
  readonly #outages: Outages;
  #mustRebuild: boolean;
  /** The highest index that we know of. A higher one in Redis is another writer's. */
  #highest: number;
  /** The batch whose commit has begun and not been confirmed. */
  #doubtful: Batch | null = null;
  #listedAt: number | null = null;
  #committedAt = 0;
  #announced = { staleness: "", stale: true, at: 0 };

  constructor(
    watcher: Watcher,
    inheritance: Inheritance,
    context: { feed: Feed; store: RedisStore | null; meter: Meter; log: Logger },
  ) {
    this.#watcher = watcher;
    this.#feed = context.feed;
    this.#store = context.store;
    this.#meter = context.meter;
    this.#log = context.log;
    this.#inherited = inheritance.evidence;
    this.#outages = inheritance.outages;
    this.#mustRebuild = !inheritance.whole;
    this.#highest = Math.max(inheritance.storedIndex, context.feed.index ?? 0);
  }

  /** Publishes until the signal aborts or another replica takes over. */
  async run(signal: AbortSignal): Promise<void> {
    let failures = 0;
    while (!signal.aborted) {
      try {
        if (failures > 0 && !(await this.#recover())) return;
        await this.#step();
        if (failures > 0) this.#log.info("writing to Redis again");
        failures = 0;
        await this.#watcher.ledger.changed.wait(signal, Math.min(TICK_MS, this.#heartbeatDueMs()));
      } catch (error) {
        if (error instanceof ConfigError || this.#store === null) throw error;
        if (error instanceof DamagedError) this.#mustRebuild = true;
        const problem = describeError(error);
        if (failures === 0)
          this.#log.warn({ error: problem }, "a write to Redis failed: answers are stale until one works");
        this.#outages.note(true);
        this.#feed.setFreshness({ stale: true, problem, sources: this.#watcher.statuses() }, this.#outages.list);
        await pause(backoffMs(++failures, 500), signal);
      }
    }
    // Subscribers hear at once that nobody is watching. If this fails, the silence tells them.
    if (failures === 0) await this.#announce({ ...this.#freshness(), stale: true }).catch(() => {});
  }

  async #step(): Promise<void> {
    // Taken first: the changes that are published next must be all that this freshness speaks for.
    const freshness = this.#freshness();
    this.#outages.note(freshness.stale || this.#mustRebuild);
    if (this.#watcher.listed) this.#listedAt ??= performance.now();
    if (this.#listedAt !== null && !this.#mustRebuild) await this.#publishChanges(freshness);
    else if (
      this.#listedAt !== null &&
      (!this.#watcher.awaited || performance.now() - this.#listedAt > OTHER_SOURCES_MS)
    ) {
      await this.#rebuild(freshness);
    }

    const news = staleness(freshness) !== this.#announced.staleness || this.#heartbeatDueMs() <= 0;
    await (news && !this.#mustRebuild ? this.#announce(freshness) : this.#keepLease());
    this.#feed.setFreshness(this.#mustRebuild ? { ...freshness, stale: true } : freshness, this.#outages.list);
  }

  async #publishChanges({ stale }: Freshness): Promise<void> {
    const { ledger, oldestChangeMs } = this.#watcher;
    this.#watcher.oldestChangeMs = null;
    const unsent = new Map<string, Row & { event: AllocationEvent | null }>();
    try {
      await this.#takeAll(({ id, record, evidence }) => {
        const event = diff(this.#feed.records.get(id) ?? null, record);
        if (event !== null) unsent.set(id, { id, record, evidence, event });
        else if (evidence === null || isDeepStrictEqual(evidence, this.#inherited.get(id))) unsent.delete(id);
        else unsent.set(id, { id, evidence, event });
      });
      this.#inherited.clear();
      const events = [...unsent.values()].flatMap(({ event }) => event ?? []);
      for (const part of split(events)) {
        // After an outage, the feed is fresh only once every part of the change is out. A heartbeat then says so.
        const batch = this.#nextBatch(part, stale || this.#announced.stale);
        this.#doubtful = batch;
        await this.#commit(
          batch,
          part.flatMap(({ id }) => unsent.get(id) ?? []),
          true,
        );
        this.#confirm(batch);
        for (const { id } of part) unsent.delete(id);
        // Without Redis nothing above waits, and readers would not be served until the last part.
        if (part.length < events.length) await setImmediate();
      }
      if (oldestChangeMs !== null) this.#meter.lag(Math.max(0, Date.now() - oldestChangeMs) / 1000);
      await this.#storeEvidence([...unsent.values()]);
    } catch (error) {
      for (const id of unsent.keys()) ledger.touch(id);
      throw error;
    }
  }

  /** Evidence that changed no record is stored too, so that the next writer reads only what has changed since. */
  async #storeEvidence(rows: Row[]): Promise<void> {
    for (let sent = 0; sent < rows.length; sent += EVIDENCE_PER_COMMIT) {
      await this.#commit(
        heartbeat(this.#index, this.#announced.stale),
        rows.slice(sent, sent + EVIDENCE_PER_COMMIT),
        false,
      );
    }
  }

  async #rebuild({ stale, sources }: Freshness): Promise<void> {
    const { ledger } = this.#watcher;
    for (const { placement } of ledger.all()) ledger.touch(placement.id);
    const rows = new Map<string, Row>();
    const records = new Map<string, Allocation>();
    await this.#takeAll((row) => {
      if (row.record === null) for (const taken of [rows, records]) taken.delete(row.id);
      else {
        rows.set(row.id, row);
        records.set(row.id, row.record);
      }
    });
    this.#highest = nextIndex(this.#highest);
    await this.#store?.rebuild(reset(this.#highest, stale), [...rows.values()], sources);
    this.#feed.replace(this.#highest, records);
    this.#mustRebuild = false;
    this.#inherited.clear();
    this.#watcher.oldestChangeMs = null;
    this.#outages.note(stale);
    this.#announced = { staleness: staleness({ stale, sources, problem: null }), stale, at: performance.now() };
    this.#log.info({ allocations: rows.size, index: this.#highest }, "built a new snapshot");
  }

  /** Empties the ledger in slices: all of a large cluster at once would block us until the lease had lapsed. */
  async #takeAll(visit: (row: Required<Row>) => void): Promise<void> {
    const { ledger } = this.#watcher;
    for (;;) {
      for (const row of ledger.take(ROWS_PER_SLICE)) visit(row);
      if (ledger.settled) return;
      await setImmediate();
      await this.#keepLease();
    }
  }

  /** After a failed or doubtful write, finds out where Redis stands. False if we are no longer the writer. */
  async #recover(): Promise<boolean> {
    if (this.#store === null || !(await this.#store.claim())) return false;
    const storedIndex = await this.#store.stored.latest();
    if (storedIndex !== null && storedIndex > this.#highest) return false;
    if (storedIndex === this.#doubtful?.index) this.#confirm(this.#doubtful);
    this.#doubtful = null;
    if (storedIndex !== this.#feed.index) this.#mustRebuild = true;
    // The claim has marked the feed stale, and so it stays until all that has piled up is out.
    this.#announced = { ...this.#announced, staleness: "", stale: true };
    return true;
  }

  #nextBatch(events: Batch["events"], stale: boolean): Batch {
    this.#highest = nextIndex(this.#highest);
    return {
      type: "batch",
      index: this.#highest,
      prevIndex: this.#index,
      time: new Date().toISOString(),
      stale,
      events,
    };
  }

  #confirm(batch: Batch): void {
    this.#doubtful = null;
    this.#feed.apply(batch);
    this.#meter.published(batch.events.length);
  }

  async #announce(freshness: Freshness): Promise<void> {
    if (this.#mustRebuild) return;
    const status = { sources: freshness.sources, outages: this.#outages.list };
    await this.#commit(heartbeat(this.#index, freshness.stale), [], true, status);
    this.#announced = { staleness: staleness(freshness), stale: freshness.stale, at: performance.now() };
  }

  async #commit(message: Message, rows: Row[], publish: boolean, status?: Partial<Commit>): Promise<void> {
    await this.#store?.commit({ message, publish, count: this.#feed.records.size, rows, ...status });
    this.#committedAt = performance.now();
  }

  async #keepLease(): Promise<void> {
    if (this.#store === null || performance.now() - this.#committedAt < TICK_MS / 2) return;
    if (!this.#mustRebuild) return this.#commit(heartbeat(this.#index, this.#announced.stale), [], false);
    this.#committedAt = performance.now();
    if (!(await this.#store.claim())) throw new Error("another replica has the lease");
  }

  #freshness(): Freshness {
    const sources = this.#watcher.statuses();
    const stale = !this.#watcher.listed || sources.some(({ name, state }) => name === "nomad" && state !== "ok");
    return { stale, problem: null, sources };
  }

  #heartbeatDueMs(): number {
    return this.#mustRebuild ? TICK_MS : this.#announced.at + HEARTBEAT_MS - performance.now();
  }

  get #index(): number {
    return this.#feed.index ?? 0;
  }
}
