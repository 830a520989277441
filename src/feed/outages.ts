/** A time during which the feed was stale, in milliseconds since the epoch; null while it lasts. */
export type Outage = readonly [fromMs: number, toMs: number | null];

/** Every standby reads the list each second. Beyond this many, the oldest two count as one. */
const MOST_OUTAGES = 100;

/** The writer's list of outages. One that leaves no net change leaves no batch, so the log cannot tell of it. */
export class Outages {
  #list: readonly Outage[];
  #freshAtMs: number;

  /** `checkedAtMs` is when the last writer last wrote. */
  constructor(list: readonly Outage[] = [], checkedAtMs = Date.now()) {
    this.#list = list;
    this.#freshAtMs = checkedAtMs;
    this.note(true);
  }

  get list(): readonly Outage[] {
    return this.#list;
  }

  /** An outage begins when the feed was last known to be fresh. */
  note(stale: boolean): void {
    const last = this.#list.at(-1);
    if (!stale) this.#freshAtMs = Date.now();
    if (stale === (last?.[1] === null)) return;
    // A retry that fails carries on the outage that it seemed to end.
    const continued = last !== undefined && (last[1] === null || last[1] >= this.#freshAtMs);
    const outage: Outage = [continued ? last[0] : this.#freshAtMs, stale ? null : this.#freshAtMs];
    this.#list = [...(continued ? this.#list.slice(0, -1) : this.#list), outage];
    const [oldest, next, ...rest] = this.#list;
    if (oldest && next && this.#list.length > MOST_OUTAGES) this.#list = [[oldest[0], next[1]], ...rest];
  }
}
