import type { TimedGap } from "../../history/gaps.ts";
import { Wakeup } from "../../loop/wakeup.ts";
import type { Batch } from "../../model/message.ts";
import type { Allocation } from "../../model/record.ts";
import type { Records } from "../../model/records.ts";
import type { Freshness, SourceStatus } from "../../model/status.ts";
import { parseMessage } from "../../model/stored.ts";
import { anchored } from "../../util/anchor.ts";
import { ConfigError, describeError } from "../../util/errors.ts";
import type { TableChange, Tables } from "../tables.ts";
import type { WriterSettings } from "../writer-settings.ts";
import { RedisConnection } from "./connection.ts";
import { type FeedMeta, foreignRegion, type StoredFeed } from "./stored.ts";
import type { RedisTarget } from "./url.ts";

/** A copy of the feed, which a reader keeps up to date. */
export interface Mirror {
  readonly index: number | null;
  /** The tables are private, and are read only for a mirror that keeps them. */
  readonly tables?: Tables;
  /** The record that it has now. */
  held(id: string): Allocation | undefined;
  /** Where a snapshot is collected, a page at a time, until it is whole and given to `replace`. */
  emptyRecords(): Records;
  replace(index: number, records: Records, tables: Tables): void;
  apply(batch: Batch, changes: readonly TableChange[]): void;
  /** For a mirror without tables: the settings at `index`, told before it gets the batches that lead there. */
  setWriterSettings?(settings: WriterSettings | null, index: number): void;
  /** Called at least every second while Redis answers. */
  setFreshness(freshness: Freshness, gaps?: readonly TimedGap[]): void;
}

export interface ReaderOptions {
  /** The feed of any other is refused. */
  region?: string | undefined;
  /** Hears of what was ignored. */
  warn?(message: string): void;
}

/** Pub/sub loses messages without a word, and a writer dies without one, so we also ask this often. */
const CHECK_MS = 1_000;
const WARN_EVERY_MS = 60_000;

/** Follows the feed in Redis: by pub/sub, from the log after a gap, and from a new snapshot when that fails. */
export class RedisReader {
  readonly #target: RedisTarget;
  readonly #stored: StoredFeed;
  readonly #mirror: Mirror;
  readonly #options: ReaderOptions;
  readonly #wakeup = new Wakeup();
  /** Ours, and the one that the writer says it uses. */
  readonly #channels: Set<string>;
  #sources: SourceStatus[] = [];
  /** The records in Redis that cannot be parsed. The mirror keeps what it had of them, and is stale. */
  #unreadable = new Set<string>();
  #warnedAt = Number.NEGATIVE_INFINITY;
  /** Set while Redis is behind the mirror, with the index of the last fresh heartbeat since we found it so. */
  #fall: { confirmedIndex?: number } | null = null;

  constructor(target: RedisTarget, stored: StoredFeed, mirror: Mirror, options: ReaderOptions = {}) {
    this.#target = target;
    this.#stored = stored;
    this.#mirror = mirror;
    this.#options = options;
    this.#channels = new Set([stored.keys.channel]);
  }

  /** Whether every record of the snapshot could be parsed. */
  get readAll(): boolean {
    return this.#unreadable.size === 0;
  }

  /** This replica has itself replaced the snapshot, in Redis and in the mirror. */
  rebuilt(): void {
    this.#unreadable.clear();
  }

  /** Runs until the signal aborts. It throws only a ConfigError; any other trouble makes the mirror stale. */
  async run(signal: AbortSignal): Promise<void> {
    const subscriber = new RedisConnection(this.#target);
    subscriber.client.on("message", (channel: string, text: string) => this.#onMessage(channel, text));
    subscriber.client.on("ready", () => this.#wakeup.notify());
    try {
      await Promise.all([subscriber.settled(signal), this.#stored.connection.settled(signal)]);
      while (!signal.aborted) {
        // Subscribing again costs nothing, and its timeout is what shows up a connection that has died silently.
        const subscribed = Promise.allSettled(
          Array.from(this.#channels, (channel) => subscriber.use((redis) => redis.subscribe(channel))),
        );
        await this.sync();
        await subscribed;
        await this.#wakeup.wait(signal, CHECK_MS);
      }
    } finally {
      subscriber.close();
    }
  }

  /** Brings the mirror level with Redis, and returns what is stored there if that worked. */
  async sync(): Promise<FeedMeta | null> {
    try {
      const meta = await this.#catchUp();
      this.#sources = meta.sources;
      const problem = meta.hasWriter ? this.#damage() : "no replica is writing";
      this.#mirror.setFreshness({ stale: meta.stale || problem !== null, problem, sources: meta.sources }, meta.gaps);
      return meta;
    } catch (error) {
      if (error instanceof ConfigError) throw error;
      this.#mirror.setFreshness({ stale: true, problem: describeError(error), sources: this.#sources });
      return null;
    }
  }

  #damage(): string | null {
    const [id] = this.#unreadable;
    if (id === undefined) return null;
    return `${id} in ${this.#stored.keys.allocations} is not a record: delete that field, and the writer rebuilds it`;
  }

  async #catchUp(): Promise<FeedMeta> {
    const mirror = this.#mirror;
    const { region } = this.#options;
    const before = mirror.index ?? 0;
    const meta = await this.#stored.meta();
    if (meta === null || !meta.complete) throw new Error("Redis holds no whole snapshot yet");
    if (region !== undefined && meta.region !== region) throw foreignRegion(this.#stored.keys, meta.region, region);
    if (!this.#channels.has(meta.channel)) this.#wakeup.notify();
    this.#channels.add(meta.channel);
    // A failover has lost the tail. Going back would revive dead addresses, so we wait for the writer's word.
    const fell = meta.index < before;
    this.#fall = fell ? (this.#fall ?? {}) : null;
    if (fell && meta.index !== this.#fall?.confirmedIndex) throw new Error("Redis has lost its newest batches");

    mirror.setWriterSettings?.(meta.writerSettings, meta.index);
    while (!fell && mirror.index !== null && mirror.index < meta.index) {
      const from = mirror.index;
      for (const batch of await this.#stored.above(from)) {
        const changes = await this.#tableChanges(batch, meta);
        if (changes !== null && batch.prevIndex === mirror.index) this.#apply(batch, changes);
      }
      if (mirror.index === from) break;
    }
    if (fell || mirror.index === null || mirror.index < meta.index) await this.#replace(meta.index);
    return meta;
  }

  /** Null if the mirror cannot take this batch now. */
  async #tableChanges(batch: Batch, meta: FeedMeta): Promise<TableChange[] | null> {
    if (this.#mirror.tables !== undefined) return this.#stored.tableChanges(batch);
    // A later batch without events may change the writer's settings, so it waits for the next reading of meta.
    return batch.events.length === 0 && batch.index > meta.index ? null : [];
  }

  async #replace(storedIndex: number): Promise<void> {
    const records = this.#mirror.emptyRecords();
    const withTables = this.#mirror.tables !== undefined;
    const snapshot = await anchored([records], this.#stored.snapshot(storedIndex, withTables, records));
    if (snapshot === null) throw new Error("the snapshot in Redis changed while it was being read");
    const { index, unreadable, tables, writerSettings } = snapshot;
    for (const id of unreadable) {
      const held = this.#mirror.held(id);
      if (held !== undefined) records.put(id, held);
    }
    this.#unreadable = unreadable;
    this.#mirror.setWriterSettings?.(writerSettings, index);
    this.#mirror.replace(index, records, tables);
    this.#fall = null;
    this.#wakeup.notify();
  }

  #apply(batch: Batch, changes: readonly TableChange[]): void {
    for (const { id } of batch.events) this.#unreadable.delete(id);
    this.#mirror.apply(batch, changes);
  }

  #onMessage(channel: string, text: string): void {
    const message = parseMessage(text);
    if (message === null && performance.now() - this.#warnedAt > WARN_EVERY_MS) {
      this.#warnedAt = performance.now();
      this.#options.warn?.(`ignored something on ${channel} that is not one of allocwatch's messages`);
    }
    // A batch without events stands for a change to the tables, which has to be fetched.
    if (message?.type === "batch" && message.prevIndex === this.#mirror.index && message.events.length > 0) {
      this.#apply(message as Batch, []);
      return;
    }
    if (message?.type === "heartbeat" && !message.stale && this.#fall !== null)
      this.#fall.confirmedIndex = message.index;
    this.#wakeup.notify();
  }
}
