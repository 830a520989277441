import type { Evidence } from "../evidence/evidence.ts";
import type { Feed } from "../feed/feed.ts";
import type { Retention } from "../feed/log.ts";
import { Outages } from "../feed/outages.ts";
import { RedisReader } from "../feed/redis/reader.ts";
import { RedisStore } from "../feed/redis/store.ts";
import type { StoredFeed } from "../feed/redis/stored.ts";
import type { RedisTarget } from "../feed/redis/url.ts";
import { backoffMs, pause } from "../loop/pause.ts";
import { together } from "../loop/together.ts";
import { ConfigError, describeError } from "../model/errors.ts";
import { findRegion } from "../sources/nomad/api.ts";
import { type Inheritance, Publisher } from "./publisher.ts";
import { Watcher, type WatcherOptions } from "./watcher.ts";

export interface ReplicaOptions extends WatcherOptions {
  feed: Feed;
  region: string | undefined;
  retention: Retention;
  redis: { target: RedisTarget; stored: StoredFeed } | undefined;
}

/** How often a standby asks for the lease. */
const CLAIM_MS = 200;
/** When Redis was wiped, the writer gets this long to take the lease again: only it still has the evidence. */
const WRITER_FIRST_MS = 2_500;

/** One `serve` process: the writer while it holds the lease, and otherwise a reader of what the writer stores. */
export class Replica {
  role: "starting" | "standby" | "writer" = "starting";
  region: string | null = null;
  readonly #options: ReplicaOptions;

  constructor(options: ReplicaOptions) {
    this.#options = options;
  }

  async run(signal: AbortSignal): Promise<void> {
    const { redis, feed, region, retention, log } = this.#options;
    if (redis === undefined) {
      await this.#findRegion(signal);
      return this.#write(null, { whole: false, storedIndex: 0, evidence: new Map(), outages: new Outages() }, signal);
    }

    const reader = new RedisReader(redis.target, redis.stored, feed, region);
    let store: RedisStore | undefined;
    while (!signal.aborted) {
      // The stored snapshot is served even while Nomad is away.
      await together(signal, [
        (signal) => reader.run(signal),
        async (signal) => {
          await this.#findRegion(signal);
          if (this.region === null) return;
          store ??= new RedisStore(redis.stored, this.region, retention);
          await this.#awaitLease(store, signal);
        },
      ]);
      if (store === undefined) return;
      try {
        if (!signal.aborted) await this.#write(store, await this.#inherit(store, reader), signal);
      } catch (error) {
        if (error instanceof ConfigError) throw error;
        log.warn({ error: describeError(error) }, "could not go on as the writer");
        await pause(CLAIM_MS, signal);
      } finally {
        // If this fails, the lease runs out by itself.
        await store.release().catch(() => {});
      }
    }
  }

  async #findRegion(signal: AbortSignal): Promise<void> {
    const { nomad, region, feed, redis, log } = this.#options;
    for (let failures = 1; this.region === null && !signal.aborted; failures++) {
      try {
        this.region = await findRegion(nomad, region, signal);
      } catch (error) {
        if (error instanceof ConfigError) throw error;
        if (signal.aborted) return;
        const message = describeError(error);
        if (failures % 30 === 1) log.warn({ error: message }, `waiting for Nomad at ${nomad.address} (NOMAD_ADDR)`);
        const sources = [{ name: "nomad", state: "failing", message, answeredAt: null, nodes: null } as const];
        if (redis === undefined) feed.setFreshness({ stale: true, problem: null, sources });
        await nomad.moveOn();
        await pause(backoffMs(failures, 1_000), signal);
      }
    }
  }

  async #awaitLease(store: RedisStore, signal: AbortSignal): Promise<void> {
    const { feed, log } = this.#options;
    await store.stored.connection.settled(signal);
    let deferUntil = 0;
    let said = "";
    const say = (level: "info" | "warn", message: string): void => {
      if (said !== message) log[level](message);
      said = message;
    };
    while (!signal.aborted) {
      try {
        const wiped = feed.index !== null && (await store.stored.latest()) === null;
        if (!wiped) deferUntil = performance.now() + WRITER_FIRST_MS;
        if ((!wiped || performance.now() > deferUntil) && (await store.claim())) return;
        this.role = "standby";
        say("info", "standing by: another replica is the writer");
      } catch (error) {
        if (error instanceof ConfigError) throw error;
        deferUntil = performance.now() + WRITER_FIRST_MS;
        say("warn", `waiting for Redis (REDIS_URL). ${describeError(error)}`);
      }
      await pause(CLAIM_MS, signal);
    }
  }

  async #inherit(store: RedisStore, reader: RedisReader): Promise<Inheritance> {
    const { feed } = this.#options;
    const meta = await reader.sync();
    feed.setFreshness({ ...feed.freshness, stale: true });
    const storedIndex = (await store.stored.latest()) ?? 0;
    if (meta === null && (await store.stored.meta())?.whole && storedIndex >= (feed.index ?? 0)) {
      throw new Error(feed.freshness.problem ?? "the snapshot could not be read");
    }
    const evidence = new Map<string, Evidence>();
    for await (const stored of store.evidence()) evidence.set(stored.placement.id, stored);
    const whole = meta !== null && feed.index === storedIndex && evidence.size === feed.records.size;
    return { whole, storedIndex, evidence, outages: new Outages(meta?.outages, meta?.checkedAtMs) };
  }

  /** One term as the writer. */
  async #write(store: RedisStore | null, inheritance: Inheritance, signal: AbortSignal): Promise<void> {
    if (this.region === null) return;
    const { feed, meter, log } = this.#options;
    const watcher = new Watcher(this.#options, this.region, inheritance.evidence.values());
    const publisher = new Publisher(watcher, inheritance, { feed, store, meter, log });
    log.info({ region: this.region, nomad: this.#options.nomad.address }, "watching Nomad as the writer");
    this.role = "writer";
    try {
      await together(signal, [(signal) => watcher.run(signal), (signal) => publisher.run(signal)]);
    } finally {
      this.role = "standby";
    }
  }
}
