import { backgroundTurn } from "./background.ts";

/** The longest that one piece of long work keeps the event loop. A change from Nomad waits for one such piece. */
const SLICE_MS = 1;

/** Cuts long work into slices, so that the feed, the lease and the health check run in between. */
export class Slices {
  readonly #rest: () => Promise<unknown>;
  #endsAt = performance.now() + SLICE_MS;

  /** `rest` is what happens between two slices. It may throw to end the work. */
  constructor(rest: () => Promise<unknown> = backgroundTurn) {
    this.#rest = rest;
  }

  /** Whether this slice is used up. A hot loop asks this first, since even an `await` that does not wait costs time. */
  get due(): boolean {
    return performance.now() >= this.#endsAt;
  }

  /** Ends this slice, and resolves when the next one begins. */
  async rest(): Promise<void> {
    await this.#rest();
    this.#endsAt = performance.now() + SLICE_MS;
  }

  /** Runs long work that yields wherever it may be interrupted. */
  async finish<T>(steps: Iterator<unknown, T>): Promise<T> {
    for (;;) {
      const step = steps.next();
      if (step.done) return step.value;
      if (this.due) await this.rest();
    }
  }

  async each<T>(items: Iterable<T>, visit: (item: T) => unknown): Promise<void> {
    for (const item of items) {
      visit(item);
      if (this.due) await this.rest();
    }
  }
}
