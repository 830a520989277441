import { NONE } from "../model/intern.ts";
import { type Allocation, identity } from "../model/record.ts";

/** Who claims each address, across all live allocations. */
export class Holders {
  readonly #byIdentity = new Map<string, readonly string[]>();
  readonly #byAllocation = new Map<string, readonly string[]>();

  /** Notes what an allocation claims now. Returns the other allocations for which a conflict has begun or ended. */
  update(id: string, record: Allocation | null): string[] {
    const before: readonly string[] = this.#byAllocation.get(id) ?? NONE;
    const after: readonly string[] = record?.addresses.map((address) => identity(address, record)) ?? NONE;
    if (after.length === 0) this.#byAllocation.delete(id);
    else this.#byAllocation.set(id, after);

    const affected: string[] = [];
    const change = (key: string, claims: boolean): void => {
      const others = (this.#byIdentity.get(key) ?? NONE).filter((holder) => holder !== id);
      if (others.length === 1) affected.push(...others);
      if (claims) this.#byIdentity.set(key, others.concat(id));
      else if (others.length > 0) this.#byIdentity.set(key, others);
      else this.#byIdentity.delete(key);
    };
    for (const key of before) if (!after.includes(key)) change(key, false);
    for (const key of after) if (!before.includes(key)) change(key, true);
    return affected;
  }

  withConflicts(record: Allocation): Allocation {
    const disputed = record.addresses.map(
      (address) => (this.#byIdentity.get(identity(address, record))?.length ?? 0) > 1,
    );
    if (!disputed.includes(true)) return record;
    return {
      ...record,
      addresses: record.addresses.map((address, i) => ({ ...address, conflict: disputed[i] === true })),
    };
  }
}
