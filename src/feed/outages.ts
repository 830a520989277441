/** A time during which the feed was stale, in milliseconds since the epoch; null while it lasts. */
export type Outage = readonly [fromMs: number, toMs: number | null];

/** Every standby reads the list each second. Beyond this many, the oldest two count as one. */
const MOST_OUTAGES = 100;

/** The writer's list of outages. One that leaves no net change leaves no batch, so the log cannot tell of it. */
export class Outages {
  /** The list has changed since standbys were told. */
  unannounced = false;
  #list: readonly Outage[];
  #freshAtMs: number;
  /** If the clock is set back, the times up to this one come round again. They stay an outage: each has two meanings. */
  #latestMs: number;

  /** `writtenAtMs` is when the last writer last wrote. */
  constructor(list: readonly Outage[] = [], writtenAtMs = Date.now()) {
    this.#list = list;
    this.#freshAtMs = writtenAtMs;
    this.#latestMs = Math.max(writtenAtMs, list.at(-1)?.[1] ?? 0);
    this.note(true, writtenAtMs);
  }

  get list(): readonly Outage[] {
    return this.#list;
  }

  /** An outage begins when the feed was last known to be fresh. */
  note(stale: boolean, nowMs = Date.now()): void {
    const last = this.#list.at(-1);
    this.#latestMs = Math.max(this.#latestMs, nowMs);
    if (!stale) this.#freshAtMs = nowMs;
    if (stale === (last?.[1] === null)) return;
    // A retry that fails carries on the outage that it seemed to end.
    const continued = last !== undefined && (last[1] === null || last[1] >= this.#freshAtMs);
    const outage: Outage = [Math.min(continued ? last[0] : this.#freshAtMs, nowMs), stale ? null : this.#latestMs];
    this.#list = [...(continued ? this.#list.slice(0, -1) : this.#list), outage];
    this.unannounced = true;
    const [oldest, next, ...rest] = this.#list;
    if (oldest && next && this.#list.length > MOST_OUTAGES) this.#list = [[oldest[0], next[1]], ...rest];
  }
}
