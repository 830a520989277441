/** NTP slews a clock by less than this, so a larger step is a jump. */
const JUMP_MS = 2_000;
/** A clock that has stayed where it jumped to for this long has been set on purpose. */
const SETTLED_MS = 60_000;

/**
 * The writer's time, which dates batches and holdings. It follows the system's clock, except through a jump: then it
 * runs on steadily until the system's clock comes back, or has settled where it is.
 */
export class Clock {
  /** Added to `performance.now()`, it gives the time. */
  #offsetMs = Date.now() - performance.now();
  #jumpedAt: number | null = null;
  #latestMs: number;
  readonly #startMs: number;
  readonly #startedAt = performance.now();

  /** `writtenAtMs` is the last writer's last time. */
  constructor(writtenAtMs: number | null) {
    this.#latestMs = writtenAtMs ?? 0;
    this.#startMs = writtenAtMs ?? Date.now();
  }

  /** Whether the system's clock has jumped, so that we cannot tell which time is right. */
  get jumped(): boolean {
    this.now();
    return this.#jumpedAt !== null;
  }

  /** In milliseconds since the epoch. It goes back only when the system's clock has been set back. */
  now(): number {
    const steadyMs = performance.now();
    const offsetMs = Date.now() - steadyMs;
    this.#jumpedAt ??= steadyMs;
    if (Math.abs(offsetMs - this.#offsetMs) <= JUMP_MS || steadyMs - this.#jumpedAt > SETTLED_MS) {
      this.#offsetMs = offsetMs;
      this.#jumpedAt = null;
    }
    const nowMs = Math.round(steadyMs + this.#offsetMs);
    if (nowMs > this.#latestMs || nowMs < this.#latestMs - JUMP_MS) this.#latestMs = nowMs;
    return this.#latestMs;
  }

  /**
   * The time by which old things are dropped. A writer that starts with its clock days ahead would drop them all at
   * once, so this goes on from the last writer's time, and catches up at twice the speed of time.
   */
  trimTime(): number {
    return Math.min(this.now(), Math.round(this.#startMs + 2 * (performance.now() - this.#startedAt)));
  }
}
