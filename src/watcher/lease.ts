import { setImmediate } from "node:timers/promises";
import type { Logger } from "pino";
import type { Feed } from "../feed/feed.ts";
import { type Store, StoreError } from "../feed/store.ts";
import { pause } from "../loop/pause.ts";
import { Slices } from "../loop/slices.ts";
import { ConfigError, describeError } from "../util/errors.ts";

/** How often a standby asks for the lease. */
const ASK_MS = 200;
/** The writer looks every second, so it renews each time, long before the lease runs out. */
const RENEW_MS = 500;
/** When Redis was wiped, the writer gets this long to take the lease again: only it still has the evidence. */
const WRITER_FIRST_MS = 2_500;

/** The right to write the feed, which one replica has at a time. */
export class Lease {
  readonly region: string;
  readonly #store: Store;
  #renewedAt = 0;

  constructor(store: Store, region: string) {
    this.#store = store;
    this.region = region;
  }

  /** Whether it is time to renew it. */
  get due(): boolean {
    return performance.now() - this.#renewedAt >= RENEW_MS;
  }

  /** Resolves once it is ours, or the signal aborts. `standBy` is called whenever it turns out to be another's. */
  async acquire(feed: Feed, log: Logger, standBy: () => void, signal: AbortSignal): Promise<void> {
    await this.#store.opened(signal);
    let deferUntil = 0;
    let said = "";
    const say = (level: "info" | "warn", message: string): void => {
      if (said !== message) log[level](message);
      said = message;
    };
    while (!signal.aborted) {
      try {
        const wiped = feed.index !== null && (await this.#store.latest()) === null;
        if (!wiped) deferUntil = performance.now() + WRITER_FIRST_MS;
        if ((!wiped || performance.now() > deferUntil) && (await this.take())) return;
        standBy();
        say("info", "standing by: another replica is the writer");
      } catch (error) {
        if (error instanceof ConfigError) throw error;
        deferUntil = performance.now() + WRITER_FIRST_MS;
        say("warn", `waiting for Redis (REDIS_URL). ${describeError(error)}`);
      }
      await pause(ASK_MS, signal);
    }
  }

  /** Takes it if it is free or ours. This marks the stored feed as stale until the next commit. */
  take(): Promise<boolean> {
    return this.#store.takeLease(this.region);
  }

  /** For a writer that has nothing to commit yet. */
  async renew(): Promise<void> {
    if (!(await this.take())) throw new StoreError("another replica has the lease");
    this.renewed();
  }

  /** For long work before the first commit. It is renewed in between. */
  slices(): Slices {
    return new Slices(() => (this.due ? this.renew() : setImmediate()));
  }

  /** A commit has renewed it. */
  renewed(): void {
    this.#renewedAt = performance.now();
  }

  /** If this fails, the lease runs out by itself. */
  async release(): Promise<void> {
    await this.#store.releaseLease().catch(() => {});
  }
}
