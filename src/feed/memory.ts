import { MemoryHistory } from "../history/memory.ts";
import type { HistoryLimits } from "../history/store.ts";
import { pause } from "../loop/pause.ts";
import type { Feed } from "./feed.ts";
import type { Commit, Inheritance, Store } from "./store.ts";

/** The store of a service without Redis. The feed in memory is the only copy, and this process the only writer. */
export class MemoryStore implements Store {
  readonly history: MemoryHistory | null;
  readonly #feed: Feed;
  readonly #limits: HistoryLimits;

  constructor(feed: Feed, limits: HistoryLimits) {
    this.history = limits.ms > 0 ? new MemoryHistory() : null;
    this.#feed = feed;
    this.#limits = limits;
  }

  async opened(): Promise<void> {}

  follow(signal: AbortSignal): Promise<void> {
    return pause(Number.POSITIVE_INFINITY, signal);
  }

  async takeLease(): Promise<boolean> {
    return true;
  }

  async releaseLease(): Promise<void> {}

  async latest(): Promise<number | null> {
    return this.#feed.index;
  }

  async inherit(): Promise<Inheritance> {
    const { index, tables } = this.#feed;
    return { intact: false, index: index ?? 0, evidence: new Map(), tables, gaps: [], writtenAtMs: null };
  }

  async commit({ history, trimAtMs }: Commit): Promise<null> {
    if (history !== undefined) this.history?.write(history, trimAtMs - this.#limits.ms, this.#limits.holdings);
    return null;
  }

  async rebuild(): Promise<void> {}

  close(): void {}
}
