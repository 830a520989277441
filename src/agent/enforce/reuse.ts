import type { LocalAllocation } from "../../protocol/node-rules.ts";

// An address that has rights is often given out again before every node has heard that its allocation is gone.

/** How long other nodes may take to hear what this one just has. */
const SPREAD_MS = 1_000;
/** After an outage they must first connect again, with a backoff of up to 2 s. */
const SPREAD_AFTER_OUTAGE_MS = 5_000;

export interface Reservation {
  ip: string;
  /** The only allocation that may use it. */
  owner: string;
}

export function reservedIn(allocations: LocalAllocation[]): Reservation[] {
  return allocations.flatMap(({ id, peer, addresses }) => (peer ? addresses.map((ip) => ({ ip, owner: id })) : []));
}

/** The addresses that an allocation must not use. `own` is null while it is not sure which ones it will get. */
export function heldBack(reservations: Reservation[], id: string, own: string[] | null): string[] {
  return reservations.flatMap(({ ip, owner }) => (owner !== id && (own?.includes(ip) ?? true) ? ip : []));
}

/** The local addresses that have rights, or may still have them on another node. */
export class Reservations {
  #all: (Reservation & { until: number })[] = [];
  #outageEndedAt = Number.NEGATIVE_INFINITY;
  #wasCurrent = false;

  /** When the next one runs out. */
  get dueAt(): number {
    return Math.min(...this.#all.map(({ until }) => until));
  }

  update(allocations: LocalAllocation[], isCurrent: boolean): Reservation[] {
    const now = performance.now();
    if (isCurrent && !this.#wasCurrent) this.#outageEndedAt = now;
    this.#wasCurrent = isCurrent;
    const spreadAt = Math.max(now + SPREAD_MS, (isCurrent ? this.#outageEndedAt : now) + SPREAD_AFTER_OUTAGE_MS);
    const listed = reservedIn(allocations);
    const keys = new Set(listed.map(({ ip, owner }) => `${ip} ${owner}`));
    const ending = this.#all
      .filter(({ ip, owner, until }) => until > now && !keys.has(`${ip} ${owner}`))
      .map((each) => (Number.isFinite(each.until) ? each : { ...each, until: spreadAt }));
    this.#all = [...listed.map((each) => ({ ...each, until: Number.POSITIVE_INFINITY })), ...ending];
    return this.#all;
  }
}
