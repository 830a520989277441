import type { Logger } from "pino";
import { HistoryFile } from "../history/disk/file.ts";
import { MemoryHistory } from "../history/memory.ts";
import type { HistoryLimits } from "../history/store.ts";
import { pause } from "../loop/pause.ts";
import { LargeMap } from "../util/large-map.ts";
import { EvidenceFile } from "./evidence-file.ts";
import type { Feed } from "./feed.ts";
import type { AllocationRow, Commit, Inheritance, Rebuild, Store } from "./store.ts";

/** The store of a service without Redis. The feed is only in memory. The history and the evidence are also on disk. */
export class MemoryStore implements Store {
  readonly history: MemoryHistory | null;
  readonly #feed: Feed;
  readonly #limits: HistoryLimits;
  readonly #file: HistoryFile | null;
  readonly #evidence: EvidenceFile;
  #loaded: Promise<unknown> | undefined;

  constructor(feed: Feed, limits: HistoryLimits, dataDir: string, log: Logger) {
    this.history = limits.ms > 0 ? new MemoryHistory(limits.ms) : null;
    this.#feed = feed;
    this.#limits = limits;
    this.#file = this.history && new HistoryFile(dataDir, this.history, log);
    this.#evidence = new EvidenceFile(dataDir, log);
  }

  get historyProblem(): string | null {
    return this.#file?.problem ?? null;
  }

  async opened(): Promise<void> {
    this.#loaded ??= Promise.all([this.#file?.load(), this.#evidence.load()]);
    await this.#loaded;
  }

  /** The history can be searched while Nomad is away. */
  async follow(signal: AbortSignal): Promise<void> {
    await this.opened();
    await pause(Number.POSITIVE_INFINITY, signal);
  }

  async takeLease(): Promise<boolean> {
    return true;
  }

  async releaseLease(): Promise<void> {}

  async latest(): Promise<number | null> {
    return this.#feed.index;
  }

  async inherit(): Promise<Inheritance> {
    const { index } = this.#feed;
    return {
      intact: false,
      index: index ?? 0,
      evidence: new LargeMap(),
      remembered: this.#evidence.evidence,
      tables: index === null ? this.#evidence.tables : this.#feed.tables,
      gaps: [],
      writtenAtMs: null,
    };
  }

  async commit({ rows = [], tables = [], history, trimAtMs }: Commit): Promise<null> {
    this.#evidence.save(rows, tables);
    const changed = history && this.history?.write(history, trimAtMs - this.#limits.ms, this.#limits.holdings);
    if (changed) this.#file?.save(changed);
    return null;
  }

  async stage(rows: AllocationRow[], first: boolean): Promise<void> {
    this.#evidence.stage(rows, first);
  }

  async rebuild({ tables }: Rebuild): Promise<void> {
    this.#evidence.rebuild(tables);
  }

  async close(): Promise<void> {
    await Promise.all([this.#file?.close(), this.#evidence.close()]);
  }
}
