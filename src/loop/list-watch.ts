import { follow } from "./follow.ts";
import { pause } from "./pause.ts";
import { Retries } from "./retries.ts";
import { together } from "./together.ts";
import { Wakeup } from "./wakeup.ts";

/** A collection on a server that has an index, which moves whenever anything in the collection does. */
export interface Collection {
  /** Returns the index once it is above `index`, or after a wait. With no `index` it returns at once. */
  poll(index: number | undefined, signal: AbortSignal): Promise<number>;
  /** Reads the whole collection, acts on it, and returns its index. `cause` is for a metric or a log alone. */
  list(cause: string, signal: AbortSignal): Promise<number>;
  /** The least time between polls, given what the last list took. */
  pollFloorMs(listMs: number): number;
  /** The index up to which a stream of events has told of every change; null while there is no stream. */
  streamedIndex?(): number | null;
  /** A poll or a list has failed. What we hold may be old until `caughtUp`. */
  failed(error: unknown, call: "poll" | "list"): void | Promise<void>;
  /** A list has ended, and nothing has failed since it began. */
  caughtUp(): void;
}

/** A later event can hide what the stream missed, so we list now and then without a reason. */
const TIMER_MS = 300_000;
/** The poll can beat the stream's event for the same change. */
const GRACE_MS = 250;
/** Beside a stream, an index that moves alone seldom means anything. Looking into it may take this share of our time. */
const ROUTINE_SHARE = 1 / 50;

/**
 * Keeps a copy of a collection current. A poll gives the index that is wanted; a list or the stream gives the index
 * that is reached. Start-up, a gap in the stream, a failure and repair all come down to one thing: list again.
 */
export class ListWatch {
  readonly #collection: Collection;
  readonly #wakeup = new Wakeup();
  #wanted = 0;
  #listed = 0;
  /** When the poll got ahead of us. */
  #behindSince = 0;
  /** Why a list is due whatever the indexes say; null if none is. */
  #gap: string | null = "start";
  #pollFailing = false;
  #failedSinceListBegan = false;
  #listMs = 0;
  #listEndedAt = Number.NEGATIVE_INFINITY;

  constructor(collection: Collection) {
    this.#collection = collection;
  }

  /** We may have missed a change that no index will tell of. A list that begins after this call follows. */
  relist(cause: string): void {
    this.#gap ??= cause;
    this.#wakeup.notify();
  }

  async run(signal: AbortSignal): Promise<void> {
    await together(signal, [(signal) => this.#poll(signal), (signal) => this.#list(signal)]);
  }

  get #behind(): boolean {
    return this.#wanted > Math.max(this.#listed, this.#collection.streamedIndex?.() ?? 0);
  }

  async #poll(signal: AbortSignal): Promise<void> {
    await follow(signal, {
      floorMs: () => this.#collection.pollFloorMs(this.#listMs),
      failed: (error) => {
        this.#pollFailing = true;
        return this.#failed(error, "poll");
      },
      ask: async (previous) => {
        const index = await this.#collection.poll(previous, signal);
        if (this.#pollFailing) this.relist("retry");
        else if (index < this.#wanted) this.relist("restore");
        this.#pollFailing = false;
        if (!this.#behind) this.#behindSince = performance.now();
        this.#wanted = index;
        this.#wakeup.notify();
        return index;
      },
    });
  }

  async #list(signal: AbortSignal): Promise<void> {
    const retries = new Retries();
    while (!signal.aborted) {
      const waitMs = this.#dueAt() - performance.now();
      if (waitMs > 0) {
        await this.#wakeup.wait(signal, waitMs);
        continue;
      }
      const cause = this.#gap ?? (this.#behind ? "index" : "timer");
      const startedAt = performance.now();
      this.#gap = null;
      this.#failedSinceListBegan = this.#pollFailing;
      try {
        this.#listed = await this.#collection.list(cause, signal);
        this.#listEndedAt = performance.now();
        this.#listMs = this.#listEndedAt - startedAt;
        retries.succeeded();
        if (!this.#failedSinceListBegan) this.#collection.caughtUp();
      } catch (error) {
        if (signal.aborted) return;
        this.relist("retry");
        if (retries.failed(error)) await this.#failed(error, "list");
        await pause(retries.waitMs, signal);
      }
    }
  }

  /** Even when we know that we are behind, the server gets as much time to rest as the last list took. */
  #dueAt(): number {
    const restedAt = this.#listEndedAt + this.#listMs;
    if (this.#gap !== null) return restedAt;
    const routineAt = this.#listEndedAt + this.#listMs / ROUTINE_SHARE;
    if (!this.#behind) return Math.max(routineAt, this.#listEndedAt + TIMER_MS);
    const streaming = (this.#collection.streamedIndex?.() ?? null) !== null;
    return streaming ? Math.max(routineAt, this.#behindSince + GRACE_MS) : restedAt;
  }

  async #failed(error: unknown, call: "poll" | "list"): Promise<void> {
    this.#failedSinceListBegan = true;
    await this.#collection.failed(error, call);
  }
}
