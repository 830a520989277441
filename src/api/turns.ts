import { setImmediate } from "node:timers/promises";
import PQueue from "p-queue";
import { HttpError } from "../http/errors.ts";

/** An answer that goes through more records than this is large. */
const LARGE_RECORDS = 10_000;
/** Each holds a list of its records and a piece or two of text: a megabyte or two at 100,000 allocations. */
const MAX_LARGE = 100;

/**
 * Shares the event loop among readers. All of them together get one short step of work in each round of the loop, so
 * however many there are, the writer, the lease and the health check wait for one step at most.
 */
export class Turns {
  readonly #queue = new PQueue({ concurrency: 1 });
  #large = 0;

  /** Resolves when the caller may do a millisecond or two of work. A first step goes ahead of long answers' next ones. */
  take({ first } = { first: false }): Promise<void> {
    return this.#queue.add(() => setImmediate(), { priority: Number(first) });
  }

  /** Counts work on this many records as under way until the returned function is called, or throws a 429. */
  occupy(records: number): () => void {
    if (records <= LARGE_RECORDS) return () => {};
    if (this.#large >= MAX_LARGE) {
      const message = `${MAX_LARGE} answers of over ${LARGE_RECORDS} records are under way; try again, or follow /v1/events`;
      throw new HttpError(429, "too_many_queries", message);
    }
    this.#large++;
    return () => void this.#large--;
  }
}
