import { backoffMs, pause } from "../../loop/pause.ts";
import { Wakeup } from "../../loop/wakeup.ts";

/** A later event can hide what the stream missed, so we look now and then without a reason. */
const TIMER_MS = 300_000;
/** Deployments move the index without an event all the time. Looking into that may take this share of our time. */
const ROUTINE_SHARE = 1 / 50;
/** When we know that we are behind, we still leave Nomad as much time as we take. */
const URGENT_SHARE = 1;

export interface Scheduled {
  /** Reads everything once, and returns what that cost Nomad, in milliseconds. */
  read(cause: string): Promise<number>;
  failed(error: unknown): void;
}

/** Runs a full read when asked and on a slow timer, one at a time, paced by what the last one cost. */
export class Schedule {
  readonly #wakeup = new Wakeup();
  #cause: string | null = null;
  #urgent = false;

  /** We are behind, or may well be. */
  now(cause: string): void {
    // A moved index is the least of causes: the others call for more than the read.
    if (!this.#urgent || this.#cause === "index") this.#cause = cause;
    this.#urgent = true;
    this.#wakeup.notify();
  }

  /** Something is unexplained, but most likely nothing. */
  soon(cause: string): void {
    this.#cause ??= cause;
    this.#wakeup.notify();
  }

  async run(signal: AbortSignal, scheduled: Scheduled): Promise<void> {
    let costMs = 0;
    let endedAt = performance.now();
    let failures = 0;
    while (!signal.aborted) {
      const restMs = costMs / (this.#urgent ? URGENT_SHARE : ROUTINE_SHARE);
      const waitMs = endedAt + (this.#cause === null ? Math.max(TIMER_MS, restMs) : restMs) - performance.now();
      if (waitMs > 0) {
        await this.#wakeup.wait(signal, waitMs);
        continue;
      }
      const cause = this.#cause ?? "timer";
      this.#cause = null;
      this.#urgent = false;
      try {
        costMs = await scheduled.read(cause);
        failures = 0;
      } catch (error) {
        if (signal.aborted) return;
        scheduled.failed(error);
        this.now("retry");
        await pause(backoffMs(++failures), signal);
      }
      endedAt = performance.now();
    }
  }
}
