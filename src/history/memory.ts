import { Slices } from "../loop/slices.ts";
import { MultiMap } from "../util/multimap.ts";
import type { ClosedGap } from "./gaps.ts";
import { MemoryVersions } from "./memory-versions.ts";
import type { PolicyVersion } from "./policy-versions.ts";
import {
  comparePositions,
  type HistoryState,
  type HistoryStore,
  type HistoryWrite,
  type Holdings,
  heldText,
  isFound,
  position,
  SERIALS,
  type Search,
  type StoredHolding,
} from "./store.ts";

/** The most that a search returns at once, which bounds what it has to sort. */
const MOST_FOUND = 5_000;
const PAGE_HOLDERS = 500;

export type HoldingOrGap = StoredHolding | ClosedGap;

export interface HistoryContents {
  state: HistoryState | null;
  entries: HoldingOrGap[];
  policies: PolicyVersion[];
}

/** Any of the things that the history is made of. */
export type Part = HoldingOrGap | PolicyVersion | HistoryState;

/** The history of a service without Redis. */
export class MemoryHistory implements HistoryStore {
  readonly keepsMs: number;
  readonly policies = new MemoryVersions();
  #state: HistoryState | null = null;
  #serial = 0;
  readonly #open = new Map<string, StoredHolding[]>();
  /** In the order of their ends. */
  readonly #ended = new Set<HoldingOrGap>();
  readonly #gaps = new Set<ClosedGap>();
  /** The ended holdings, by each name of their job and their node. */
  readonly #endedByName = new MultiMap<StoredHolding>();

  constructor(keepsMs: number) {
    this.keepsMs = keepsMs;
  }

  /** Forgets what ended before `oldestMs`, and all but the last `most` of what has ended. Returns what is new. */
  write({ timeMs, changes, gaps, policies, progress }: HistoryWrite, oldestMs: number, most: number): Part[] {
    if (policies !== undefined) this.policies.write(policies);
    let sinceMs = this.#state?.sinceMs ?? timeMs;
    const changed = changes.flatMap((change) => this.#set(change, timeMs));
    for (const gap of gaps) this.#addEnded(gap);
    for (const ended of this.#ended) {
      const toMs = ended.toMs ?? timeMs;
      if (this.#ended.size <= most && toMs >= oldestMs) break;
      sinceMs = Math.max(sinceMs, toMs);
      this.#ended.delete(ended);
      if ("reason" in ended) this.#gaps.delete(ended);
      else for (const name of namesOf(ended)) this.#endedByName.delete(name, ended);
    }
    this.#state = { sinceMs, progress };
    return [...changed, ...gaps, ...(policies?.added ?? []), this.#state];
  }

  /** No entry is ever changed in place, so the result may be read at leisure. */
  contents(): HistoryContents {
    const entries = [...this.#ended, ...[...this.#open.values()].flat()];
    return { state: this.#state, entries, policies: this.policies.all };
  }

  /** Fills an empty history with what an earlier process had. */
  restore({ state, entries, policies }: HistoryContents): void {
    this.policies.write({ added: policies, forgotten: [] });
    // That process's index was one of its own feed.
    this.#state = state && { ...state, progress: { ...state.progress, index: null } };
    for (const entry of entries.toSorted((a, b) => (a.toMs ?? 0) - (b.toMs ?? 0))) {
      if ("ip" in entry && entry.toMs === null) {
        this.#open.set(entry.allocation.id, (this.#open.get(entry.allocation.id) ?? []).concat(entry));
      } else if ((entry.toMs ?? 0) >= (state?.sinceMs ?? 0)) {
        this.#addEnded(entry);
      }
    }
  }

  async state(): Promise<HistoryState | null> {
    return this.#state;
  }

  async *holders(): AsyncGenerator<string[]> {
    const ids = [...this.#open.keys()];
    while (ids.length > 0) yield ids.splice(-PAGE_HOLDERS);
  }

  async search(search: Search): Promise<{ entries: StoredHolding[]; next: string | null }> {
    const found = new Map<string, StoredHolding>();
    const inOrder = (): [string, StoredHolding][] => [...found].sort(([a], [b]) => comparePositions(a, b, search));
    /** Set once there are too many. What lies beyond it is left for the next search. */
    let last: string | null = null;
    const slices = new Slices(search.turn);
    for (const entry of this.#entries(search)) {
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
  *#entries({ jobs, nodes }: Search): Generator<StoredHolding> {
    for (const entries of this.#open.values()) yield* entries;
    const names = jobs ?? nodes;
    if (names !== undefined) for (const name of names) yield* this.#endedByName.get(name);
    else for (const ended of this.#ended) if ("ip" in ended) yield ended;
  }

  #addEnded(entry: HoldingOrGap): void {
    this.#ended.add(entry);
    if ("reason" in entry) this.#gaps.add(entry);
    else for (const name of namesOf(entry)) this.#endedByName.add(name, entry);
  }

  /** Returns the holdings that have begun or ended. */
  #set({ id, allocation, held }: Holdings, timeMs: number): StoredHolding[] {
    const before = new Map(this.#open.get(id)?.map((entry) => [heldText(entry), entry]));
    const begun: StoredHolding[] = [];
    if (allocation === null) this.#open.delete(id);
    else {
      const begin = ({ ip, scope, conflict }: Holdings["held"][number]): StoredHolding => {
        this.#serial = (this.#serial + 1) % SERIALS;
        const entry = { ip, scope, conflict, allocation, fromMs: timeMs, toMs: null, serial: this.#serial };
        begun.push(entry);
        return entry;
      };
      this.#open.set(
        id,
        held.map((each) => before.get(heldText(each)) ?? begin(each)),
      );
    }
    for (const each of held) before.delete(heldText(each));
    const ended = Array.from(before.values(), (entry) => ({ ...entry, toMs: Math.max(entry.fromMs, timeMs) }));
    for (const entry of ended) this.#addEnded(entry);
    return [...ended, ...begun];
  }
}

function namesOf({ allocation: { job, parentJob, node } }: StoredHolding): string[] {
  return [job, parentJob ?? job, node.id, node.name];
}
