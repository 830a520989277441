import { Wakeup } from "../../loop/wakeup.ts";
import { ConfigError, describeError } from "../../model/errors.ts";
import { internRecord } from "../../model/intern.ts";
import type { Batch, Message } from "../../model/message.ts";
import type { Allocation } from "../../model/record.ts";
import type { Freshness, SourceStatus } from "../../model/status.ts";
import type { Outage } from "../outages.ts";
import { RedisConnection } from "./connection.ts";
import { foreignRegion, type Meta, type StoredFeed } from "./stored.ts";
import type { RedisTarget } from "./url.ts";

/** A copy of the feed, which a reader keeps up to date. */
export interface Mirror {
  readonly index: number | null;
  replace(index: number, records: Map<string, Allocation>): void;
  apply(batch: Batch): void;
  /** Called at least every second while Redis answers. */
  setFreshness(freshness: Freshness, outages?: readonly Outage[]): void;
}

/** Pub/sub loses messages without a word, and a writer dies without one, so we also ask this often. */
const CHECK_MS = 1_000;

/** Follows the feed in Redis: by pub/sub, from the log after a gap, and from a new snapshot when that fails. */
export class RedisReader {
  readonly #target: RedisTarget;
  readonly #stored: StoredFeed;
  readonly #mirror: Mirror;
  readonly #region: string | undefined;
  readonly #wakeup = new Wakeup();
  #sources: SourceStatus[] = [];
  /** Set while Redis is behind the mirror, with the index of the last fresh heartbeat since we found it so. */
  #fall: { confirmedIndex?: number } | null = null;

  /** With a `region`, the feed of any other is refused. */
  constructor(target: RedisTarget, stored: StoredFeed, mirror: Mirror, region?: string) {
    this.#target = target;
    this.#stored = stored;
    this.#mirror = mirror;
    this.#region = region;
  }

  /** Runs until the signal aborts. It throws only a ConfigError; any other trouble makes the mirror stale. */
  async run(signal: AbortSignal): Promise<void> {
    const subscriber = new RedisConnection(this.#target);
    subscriber.client.on("message", (_channel: string, text: string) => this.#onMessage(text));
    subscriber.client.on("ready", () => this.#wakeup.notify());
    try {
      await Promise.all([subscriber.settled(signal), this.#stored.connection.settled(signal)]);
      while (!signal.aborted) {
        // Subscribing again costs nothing, and its timeout is what shows up a connection that has died silently.
        const subscribed = subscriber.use((redis) => redis.subscribe(this.#stored.keys.channel)).catch(() => {});
        await this.sync();
        await subscribed;
        await this.#wakeup.wait(signal, CHECK_MS);
      }
    } finally {
      subscriber.close();
    }
  }

  /** Brings the mirror level with Redis, and returns what is stored there if that worked. */
  async sync(): Promise<Meta | null> {
    try {
      const meta = await this.#catchUp();
      this.#sources = meta.sources;
      const problem = meta.hasWriter ? null : "no replica is writing";
      this.#mirror.setFreshness(
        { stale: meta.stale || problem !== null, problem, sources: meta.sources },
        meta.outages,
      );
      return meta;
    } catch (error) {
      if (error instanceof ConfigError) throw error;
      this.#mirror.setFreshness({ stale: true, problem: describeError(error), sources: this.#sources });
      return null;
    }
  }

  async #catchUp(): Promise<Meta> {
    const mirror = this.#mirror;
    const before = mirror.index ?? 0;
    const meta = await this.#stored.meta();
    if (meta === null || !meta.whole) throw new Error("Redis holds no whole snapshot yet");
    if (this.#region !== undefined && meta.region !== this.#region) {
      throw foreignRegion(this.#stored.keys, meta.region, this.#region);
    }
    // A failover has lost the tail. Going back would revive dead addresses, so we wait for the writer's word.
    const fell = meta.index < before;
    this.#fall = fell ? (this.#fall ?? {}) : null;
    if (fell && meta.index !== this.#fall?.confirmedIndex) throw new Error("Redis has lost its newest batches");

    while (!fell && mirror.index !== null && mirror.index < meta.index) {
      const from = mirror.index;
      for (const batch of await this.#stored.above(from)) if (batch.prevIndex === mirror.index) this.#apply(batch);
      if (mirror.index === from) break;
    }
    if (fell || mirror.index === null || mirror.index < meta.index) {
      const snapshot = await this.#stored.snapshot(meta.index);
      if (snapshot === null) throw new Error("the snapshot in Redis changed while it was being read");
      mirror.replace(snapshot.index, snapshot.records);
      this.#fall = null;
      this.#wakeup.notify();
    }
    return meta;
  }

  #apply(batch: Batch): void {
    for (const event of batch.events) event.after &&= internRecord(event.after);
    this.#mirror.apply(batch);
  }

  #onMessage(text: string): void {
    let message: Message | null = null;
    try {
      message = JSON.parse(text) as Message | null;
    } catch {
      // Anyone can publish to a channel. It makes us look, and no more.
    }
    if (message?.type === "batch" && message.prevIndex === this.#mirror.index) {
      this.#apply(message as Batch);
      return;
    }
    if (message?.type === "heartbeat" && !message.stale && this.#fall !== null)
      this.#fall.confirmedIndex = message.index;
    this.#wakeup.notify();
  }
}
