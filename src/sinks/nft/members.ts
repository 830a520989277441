import type { Allocation } from "../../model/record.ts";
import { type Omission, type SetSpec, type Standpoint, wantedSets } from "./sets.ts";

export interface SetMembers {
  name: string;
  family: 4 | 6;
  /** How many records put each address there. */
  counts: Map<string, number>;
  /** What the latest update did. */
  added: string[];
  removed: string[];
}

/** What the sets should hold, kept up to date with no work for the records that did not change. */
export class WantedMembers {
  readonly sets: SetMembers[];
  readonly #wantedBy: (records: Allocation[]) => ReturnType<typeof wantedSets>;
  readonly #records = new Map<string, Allocation>();

  constructor(specs: SetSpec[], standpoint: Standpoint) {
    this.#wantedBy = (records) => wantedSets(specs, records, standpoint);
    this.sets = this.#wantedBy([]).sets.map(({ name, family }) => ({
      name,
      family,
      counts: new Map(),
      added: [],
      removed: [],
    }));
  }

  /** Takes in the records of `ids`, of which those not in `records` are gone. Gives what it leaves out of them. */
  update(records: ReadonlyMap<string, Allocation>, ids: readonly string[]): Omission[] {
    const before = this.#wantedBy(ids.flatMap((id) => this.#records.get(id) ?? []));
    const after = this.#wantedBy(ids.flatMap((id) => records.get(id) ?? []));
    for (const id of ids) {
      const record = records.get(id);
      if (record === undefined) this.#records.delete(id);
      else this.#records.set(id, record);
    }
    for (const [i, set] of this.sets.entries()) {
      // Counting up first keeps an address that stays from passing through zero.
      set.added = (after.sets[i]?.ips ?? []).filter((ip) => count(set.counts, ip, 1) === 1);
      set.removed = (before.sets[i]?.ips ?? []).filter((ip) => count(set.counts, ip, -1) === 0);
    }
    return after.omissions;
  }
}

function count(counts: Map<string, number>, ip: string, step: number): number {
  const total = (counts.get(ip) ?? 0) + step;
  if (total === 0) counts.delete(ip);
  else counts.set(ip, total);
  return total;
}
