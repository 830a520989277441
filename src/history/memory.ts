import { Slices } from "../loop/slices.ts";
import type { ClosedGap } from "./gaps.ts";
import {
  comparePositions,
  type HistoryStore,
  type HistoryWrite,
  type Holdings,
  heldText,
  isFound,
  type Progress,
  position,
  SERIALS,
  type Search,
  type StoredHolding,
} from "./store.ts";

/** The most that a search returns at once, which bounds what it has to sort. */
const MOST_FOUND = 5_000;

/** The history of a service without Redis. It is small enough to be searched without an index. */
export class MemoryHistory implements HistoryStore {
  #state: { sinceMs: number; progress: Progress } | null = null;
  #serial = 0;
  readonly #open = new Map<string, StoredHolding[]>();
  /** In the order of their ends. */
  readonly #ended = new Set<StoredHolding | ClosedGap>();
  readonly #gaps = new Set<ClosedGap>();

  /** Forgets what ended before `oldestMs`, and all but the last `most` of what has ended. */
  write({ timeMs, changes, gaps, progress }: HistoryWrite, oldestMs: number, most: number): void {
    let sinceMs = this.#state?.sinceMs ?? timeMs;
    for (const change of changes) this.#set(change, timeMs);
    for (const gap of gaps) for (const set of [this.#ended, this.#gaps]) set.add(gap);
    for (const ended of this.#ended) {
      const toMs = ended.toMs ?? timeMs;
      if (this.#ended.size <= most && toMs >= oldestMs) break;
      sinceMs = Math.max(sinceMs, toMs);
      this.#ended.delete(ended);
      if ("reason" in ended) this.#gaps.delete(ended);
    }
    this.#state = { sinceMs, progress };
  }

  async state(): Promise<{ sinceMs: number; progress: Progress } | null> {
    return this.#state;
  }

  async *holders(): AsyncGenerator<string[]> {
    yield [...this.#open.keys()];
  }

  async search(search: Search): Promise<{ entries: StoredHolding[]; next: string | null }> {
    const found = new Map<string, StoredHolding>();
    const inOrder = (): [string, StoredHolding][] => [...found].sort(([a], [b]) => comparePositions(a, b, search));
    /** Set once there are too many. What lies beyond it is left for the next search. */
    let last: string | null = null;
    const slices = new Slices(search.turn);
    for (const entry of this.#entries()) {
      if (slices.due) await slices.rest();
      if (!isFound(entry, search)) continue;
      const at = position(entry);
      if (search.after !== null && comparePositions(at, search.after, search) <= 0) continue;
      if (last !== null && comparePositions(at, last, search) > 0) continue;
      found.set(at, entry);
      if (found.size < 2 * MOST_FOUND) continue;
      const sorted = inOrder();
      for (const [beyond] of sorted.splice(MOST_FOUND)) found.delete(beyond);
      last = sorted.at(-1)?.[0] ?? null;
    }
    return { entries: inOrder().map(([, entry]) => entry), next: last };
  }

  async gaps(fromMs: number, most: number): Promise<ClosedGap[]> {
    return [...this.#gaps].filter(({ toMs }) => toMs >= fromMs).slice(0, most);
  }

  /** The open ones come first, so one that ends while the caller waits is seen twice rather than never. */
  *#entries(): Generator<StoredHolding> {
    for (const entries of this.#open.values()) yield* entries;
    for (const ended of this.#ended) if ("ip" in ended) yield ended;
  }

  #set({ id, allocation, held }: Holdings, timeMs: number): void {
    const before = new Map(this.#open.get(id)?.map((entry) => [heldText(entry), entry]));
    if (allocation === null) this.#open.delete(id);
    else {
      const begin = ({ ip, scope, conflict }: Holdings["held"][number]): StoredHolding => {
        this.#serial = (this.#serial + 1) % SERIALS;
        return { ip, scope, conflict, allocation, fromMs: timeMs, toMs: null, serial: this.#serial };
      };
      this.#open.set(
        id,
        held.map((each) => before.get(heldText(each)) ?? begin(each)),
      );
    }
    for (const each of held) before.delete(heldText(each));
    for (const entry of before.values()) this.#ended.add({ ...entry, toMs: Math.max(entry.fromMs, timeMs) });
  }
}
