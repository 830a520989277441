import { type Allocation, compareText } from "../model/record.ts";

interface Share<T> {
  id: string;
  items: readonly T[];
}

/**
 * A list to which each of many allocations gives some items, such as its addresses. After a change, only the allocations
 * that changed are asked again. It is in the order of their IDs, so that every replica has the same.
 */
export class Gathered<T> {
  readonly #itemsOf: (record: Allocation) => readonly T[];
  #shares: Share<T>[] = [];
  #list: readonly T[] = [];
  /** By ID, the records that the list has yet to take in. Null for one that has left. */
  readonly #changes = new Map<string, Allocation | null>();

  constructor(itemsOf: (record: Allocation) => readonly T[]) {
    this.#itemsOf = itemsOf;
  }

  /** The same array, until an allocation changes. */
  get list(): readonly T[] {
    if (this.#changes.size === 0) return this.#list;
    const shares = this.#shares.filter(({ id }) => !this.#changes.has(id));
    for (const [id, record] of this.#changes) {
      const items = record === null ? [] : this.#itemsOf(record);
      if (items.length > 0) shares.push({ id, items });
    }
    this.#changes.clear();
    this.#shares = shares.sort((a, b) => compareText(a.id, b.id));
    // `flatMap` would take several times as long.
    const list: T[] = [];
    for (const { items } of shares) for (const item of items) list.push(item);
    this.#list = list;
    return list;
  }

  /** How many allocations have changed since the list was read. */
  get backlog(): number {
    return this.#changes.size;
  }

  set(id: string, record: Allocation | null): void {
    this.#changes.set(id, record);
  }
}
