import { LRUCache } from "lru-cache";
import type { Feed } from "../feed/feed.ts";
import { type Allocation, compareText } from "../model/record.ts";
import { currentIndex } from "./cursor.ts";
import type { Selection } from "./selection.ts";
import type { Turns } from "./turns.ts";

/** About a millisecond of matching or sorting. */
const STEP_RECORDS = 2_000;
/** Readers of one selection are woken together, so its snapshot is of no use for long. */
const SHARE_MS = 1_000;
const MAX_SHARED = 100;
/** No two records have the same ID, so this many characters tell any two apart. */
const ID_LENGTH = 36;

export interface Selected {
  index: number;
  /** By ID. */
  allocations: Allocation[];
}

interface Shared {
  /** Null until the records are taken, so whoever joins before then gets them as they are later still. */
  index: number | null;
  result?: Promise<Selected>;
}

/** Takes snapshots of selections. Only copying the references is done in one go: records never change in place. */
export class Snapshots {
  readonly #turns: Turns;
  readonly #shared = new LRUCache<string, Shared>({ max: MAX_SHARED, ttl: SHARE_MS, ttlAutopurge: true });

  constructor(turns: Turns) {
    this.#turns = turns;
  }

  of(feed: Feed, selected: Selection): Promise<Selected> {
    const known = this.#shared.get(selected.key);
    if (known?.result !== undefined && (known.index ?? feed.index) === feed.index) return known.result;
    const shared: Shared = { index: null };
    this.#shared.set(selected.key, shared);
    shared.result = this.#take(feed, selected, shared);
    return shared.result;
  }

  async #take(feed: Feed, selected: Selection, shared: Shared): Promise<Selected> {
    await this.#turns.take({ first: true });
    const index = currentIndex(feed);
    shared.index = index;
    const candidates = feed.candidates(selected);
    const release = this.#turns.occupy(candidates.length);
    try {
      const matches: Allocation[] = [];
      await this.#visit(candidates, (record) => selected.matches(record) && matches.push(record));
      const allocations: Allocation[] = [];
      await this.#sort(matches, 0, allocations);
      return { index, allocations };
    } finally {
      release();
    }
  }

  /** Appends records, whose IDs agree in their first `depth` characters, to `sorted`. Too many are split by the next. */
  async #sort(records: Allocation[], depth: number, sorted: Allocation[]): Promise<void> {
    if (records.length <= STEP_RECORDS || depth === ID_LENGTH) {
      for (const record of records.sort((a, b) => compareText(a.id, b.id))) sorted.push(record);
      return;
    }
    const groups = new Map<string, Allocation[]>();
    await this.#visit(records, (record) => {
      const character = record.id.charAt(depth);
      const group = groups.get(character);
      if (group === undefined) groups.set(character, [record]);
      else group.push(record);
    });
    for (const [, group] of [...groups].sort(([a], [b]) => compareText(a, b))) {
      await this.#turns.take();
      await this.#sort(group, depth + 1, sorted);
    }
  }

  async #visit(records: Allocation[], visit: (record: Allocation) => unknown): Promise<void> {
    for (let start = 0; start < records.length; start += STEP_RECORDS) {
      if (start > 0) await this.#turns.take();
      for (const record of records.slice(start, start + STEP_RECORDS)) visit(record);
    }
  }
}
