import { NONE } from "../model/intern.ts";
import { type Allocation, identity } from "../model/record.ts";
import { LargeMap } from "../util/large-map.ts";

/** Which live allocations hold each address. An update costs the same however many hold one. */
export class Holders {
  /** Nearly every address has one holder, and a set for each would take ten times the memory. */
  readonly #byIdentity = new LargeMap<string | Set<string>>();
  /** Likewise, nearly every allocation has one address. */
  readonly #byAllocation = new LargeMap<string | readonly string[]>();

  /** Notes what an allocation holds now. Returns the other allocations for which a conflict has begun or ended. */
  update(id: string, record: Allocation | null): string[] {
    const before = this.#byAllocation.get(id) ?? NONE;
    const after: readonly string[] = record?.addresses.map((address) => identity(address, record)) ?? NONE;
    if (after.length === 0) this.#byAllocation.delete(id);
    else this.#byAllocation.set(id, after.length === 1 ? (after[0] as string) : after);

    const removed = new Set(typeof before === "string" ? [before] : before);
    const added = after.filter((key) => !removed.delete(key));
    return [...[...removed].flatMap((key) => this.#remove(key, id)), ...added.flatMap((key) => this.#add(key, id))];
  }

  withConflicts(record: Allocation): Allocation {
    const disputed = record.addresses.map((address) => this.#byIdentity.get(identity(address, record)) instanceof Set);
    if (!disputed.includes(true)) return record;
    return {
      ...record,
      addresses: record.addresses.map((address, i) => ({ ...address, conflict: disputed[i] === true })),
    };
  }

  /** Returns the holder that was alone until now, if any. */
  #add(key: string, id: string): string[] {
    const holders = this.#byIdentity.get(key);
    if (typeof holders === "string") {
      this.#byIdentity.set(key, new Set([holders, id]));
      return [holders];
    }
    if (holders === undefined) this.#byIdentity.set(key, id);
    else holders.add(id);
    return [];
  }

  /** Returns the holder that is alone from now on, if any. */
  #remove(key: string, id: string): string[] {
    const holders = this.#byIdentity.get(key);
    if (!(holders instanceof Set)) {
      this.#byIdentity.delete(key);
      return [];
    }
    holders.delete(id);
    const alone = holders.size === 1 ? [...holders] : [];
    for (const last of alone) this.#byIdentity.set(key, last);
    return alone;
  }
}
