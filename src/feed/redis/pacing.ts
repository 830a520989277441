import { setTimeout as sleep } from "node:timers/promises";
import type { RedisConnection, Script } from "./connection.ts";

/** About fifty events. A smaller message is never held back. */
const LARGE_BYTES = 64 * 1024;
/** What is written takes up to this many times its size in Redis. */
const GROWTH = 1.5;
const POLL_MS = 5;
/** Subscribers that take nothing for this long are stuck, and are not waited for. Redis cuts them off in the end. */
const STUCK_MS = 100;
/** The longest that slow subscribers can hold up one batch. */
const MOST_MS = 1_000;

/**
 * Redis keeps a copy of each message for every subscriber that has yet to take it. A mass change written at full speed
 * would so take its own size times their number. So a large batch waits for the copies of the one before to leave.
 */
export class Pacing {
  readonly #memory: Script;
  readonly #key: string;
  /** What Redis uses once the last large message has left it. */
  #drainedBytes = 0;
  #sentAt = Number.NEGATIVE_INFINITY;
  /** What Redis used just after the last large message. */
  #usedAfter = Promise.resolve(0);

  constructor(connection: RedisConnection, key: string) {
    this.#memory = connection.script("memory");
    this.#key = key;
  }

  /** Calls `send` once a commit may be sent that publishes `message`, and has these arguments in all. */
  async run<T>(message: string, args: readonly (string | number)[], send: () => Promise<T>): Promise<T> {
    if (message.length < LARGE_BYTES) return send();
    await this.#drained(args);
    const sent = send();
    // Asked now, so that the next commit need not wait for an answer while Redis has nothing to do.
    this.#usedAfter = this.#used();
    return sent;
  }

  async #drained(args: readonly (string | number)[]): Promise<void> {
    const deadline = this.#sentAt + MOST_MS;
    let used = await (performance.now() < deadline ? this.#usedAfter : this.#used());
    let fellAt = performance.now();
    while (used > this.#drainedBytes && performance.now() < Math.min(deadline, fellAt + STUCK_MS)) {
      await sleep(POLL_MS);
      const before = used;
      used = await this.#used();
      if (used < before) fellAt = performance.now();
    }
    this.#drainedBytes = used + GROWTH * args.reduce<number>((bytes, arg) => bytes + String(arg).length, 0);
    this.#sentAt = performance.now();
  }

  /** Zero where Redis does not say, as some hosted ones do not. */
  async #used(): Promise<number> {
    return Number(await this.#memory([this.#key], []).catch(() => 0));
  }
}
