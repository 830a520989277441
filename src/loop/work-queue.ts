import { setMaxListeners } from "node:events";
import PQueue from "p-queue";
import { pause } from "./pause.ts";
import { isBusy, Retries } from "./retries.ts";
import { Wakeup } from "./wakeup.ts";

/** What to do for one key. */
export interface Work {
  /** Reads the thing as it is now, and acts on it. If this throws, it is run again after a backoff. */
  run(signal: AbortSignal): Promise<void>;
  /** Marks what depends on the key as stale. It is for `run` to clear that mark. */
  failed?(error: unknown): void;
  /** Higher goes first; 0 by default. */
  priority?: number;
}

interface KeyState {
  /** What to run next; null if nothing has been asked for since the last run began. */
  next: Work | null;
  dropped: boolean;
}

/** What depends on a key is stale until its retry works, so even the longest backoff is short. */
const MAX_BACKOFF_MS = 3_000;
/** A key that has failed may well hang again, so it waits for all that have not. */
const RETRY_PRIORITY = -100;
/** After a busy answer, the concurrency rises by one each time that this long has passed without another. */
const CALM_MS = 5_000;
/** Enough to keep all slots busy, and so few that they are done before the collector takes them for long-lived. */
const KEYS_AT_A_TIME = 12;

/**
 * Runs work by key. A key that is added twice before it runs is run once, and never twice at the same time. A key
 * that fails is retried alone. When the server is busy, fewer keys run at once.
 */
export class WorkQueue {
  readonly #maxConcurrency: number;
  readonly #slots: PQueue;
  readonly #entries = new Map<string, KeyState>();
  readonly #stop = new AbortController();
  #adjustedAt = 0;

  constructor(concurrency: number) {
    this.#maxConcurrency = concurrency;
    this.#slots = new PQueue({ concurrency, autoStart: false });
    setMaxListeners(0, this.#stop.signal);
  }

  /** Has the key run soon: once more if it is running now, and after its backoff if it has failed. */
  add(key: string, work: Work): void {
    const known = this.#entries.get(key);
    if (known !== undefined) {
      known.next = work;
      known.dropped = false;
      return;
    }
    const entry = { next: work, dropped: false };
    this.#entries.set(key, entry);
    void this.#work(key, entry);
  }

  /** Adds keys only as fast as they run. A key that waits costs two kilobytes, and a backlog can have a million. */
  async addAll(keys: Iterable<[key: string, work: Work]>): Promise<void> {
    let added = 0;
    let earlierBegun = Promise.resolve();
    for (const [key, work] of keys) {
      this.add(key, work);
      if (++added % KEYS_AT_A_TIME > 0) continue;
      // Those just added take their places first, and a marker goes behind them. The size of the queue would also
      // count the retries, which can stay there for ever.
      await Promise.resolve();
      const begun = this.#slots.add(() => {}, { priority: work.priority ?? 0 });
      await earlierBegun;
      earlierBegun = begun;
      if (this.#stop.signal.aborted) return;
    }
  }

  /** The key is of no more use: it is not run or retried again. A run that has begun ends by itself. */
  drop(key: string): void {
    const entry = this.#entries.get(key);
    if (entry === undefined) return;
    entry.next = null;
    entry.dropped = true;
  }

  /** Runs work that has no key, behind the keys, for a caller with its own answer to a failure. */
  async once<T>(run: (signal: AbortSignal) => Promise<T>): Promise<T> {
    const { signal } = this.#stop;
    for (const retries = new Retries(); ; await pause(retries.waitMs, signal)) {
      try {
        return await this.#slots.add(() => run(signal), { priority: -1 });
      } catch (error) {
        if (isBusy(error)) this.slowDown();
        if (signal.aborted || retries.failed(error)) throw error;
      }
    }
  }

  /** Halves the concurrency. The queue's own work does this; call it when the server turns away any other call. */
  slowDown(): void {
    this.#slots.concurrency = Math.ceil(this.#slots.concurrency / 2);
    this.#adjustedAt = performance.now();
  }

  /** Keys wait until this is called. It ends when the signal has aborted and no work is running. */
  async run(signal: AbortSignal): Promise<void> {
    this.#slots.start();
    await new Wakeup().wait(signal);
    this.#stop.abort();
    await this.#slots.onIdle();
  }

  async #work(key: string, entry: KeyState): Promise<void> {
    const { signal } = this.#stop;
    const retries = new Retries(MAX_BACKOFF_MS);
    let failing = false;
    // Lets the caller finish first, so that all it adds in one go is there when the first key runs.
    await Promise.resolve();
    while (entry.next !== null && !signal.aborted) {
      const priority: number = failing ? RETRY_PRIORITY : (entry.next.priority ?? 0);
      failing = await this.#slots.add(() => this.#attempt(entry, retries), { priority });
      if (failing) await pause(retries.waitMs, signal);
    }
    this.#entries.delete(key);
  }

  /** Runs the entry's work once, and returns whether it failed. */
  async #attempt(entry: KeyState, retries: Retries): Promise<boolean> {
    const { signal } = this.#stop;
    const work = entry.next;
    if (work === null || signal.aborted) return false;
    entry.next = null;
    try {
      await work.run(signal);
      retries.succeeded();
      this.#speedUp();
      return false;
    } catch (error) {
      if (isBusy(error)) this.slowDown();
      if (signal.aborted || entry.dropped) return false;
      entry.next ??= work;
      if (retries.failed(error)) work.failed?.(error);
      return true;
    }
  }

  #speedUp(): void {
    if (this.#slots.concurrency >= this.#maxConcurrency || performance.now() - this.#adjustedAt < CALM_MS) return;
    this.#slots.concurrency++;
    this.#adjustedAt = performance.now();
  }
}
