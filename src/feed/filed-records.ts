import { idOf, type PackedRecord } from "../model/packed-record.ts";
import type { Allocation } from "../model/record.ts";
import { Records } from "../model/records.ts";
import { lookupKeyGroups } from "../model/selector.ts";
import { MultiMap } from "../util/multimap.ts";

/** The records that have one group of keys in common. */
interface Shelf {
  keys: string[];
  ids: Set<string>;
}

/**
 * Records that can be found by their lookup keys. Keys that go together, such as a node's ID and its name, lead to one
 * shelf, so a record takes three entries and not one for each key.
 */
export class FiledRecords extends Records {
  readonly #shelves = new Map<string, Shelf>();
  readonly #shelvesByKey = new MultiMap<Shelf>();

  /** Those that are filed under these keys, or all of them, in a new array and in no order. */
  under(keys: readonly string[] | null): PackedRecord[] {
    if (keys === null) return [...this.allPacked()];
    const filed = keys.flatMap((key): Iterable<string>[] =>
      key.startsWith("id:") ? [[key.slice("id:".length)]] : Array.from(this.#shelvesByKey.get(key), ({ ids }) => ids),
    );
    const found: PackedRecord[] = [];
    for (const ids of filed) {
      for (const id of ids) {
        const packed = this.packed(id);
        if (packed !== undefined) found.push(packed);
      }
    }
    // A record is on one shelf for each of its groups, so only with several keys can it come twice.
    return keys.length > 1 ? [...new Set(found)] : found;
  }

  override put(id: string, record: Allocation | null): void {
    const before = shelvesFor(this.get(id) ?? null);
    const after = shelvesFor(record);
    super.put(id, record);
    for (const name of before.keys()) if (!after.delete(name)) this.#takeOff(name, id);
    const packed = this.packed(id);
    if (packed !== undefined) for (const [name, keys] of after) this.#shelf(name, keys).ids.add(idOf(packed));
  }

  #shelf(name: string, keys: string[]): Shelf {
    const known = this.#shelves.get(name);
    if (known !== undefined) return known;
    const shelf = { keys, ids: new Set<string>() };
    this.#shelves.set(name, shelf);
    for (const key of keys) this.#shelvesByKey.add(key, shelf);
    return shelf;
  }

  #takeOff(name: string, id: string): void {
    const shelf = this.#shelves.get(name);
    if (!shelf?.ids.delete(id) || shelf.ids.size > 0) return;
    this.#shelves.delete(name);
    for (const key of shelf.keys) this.#shelvesByKey.delete(key, shelf);
  }
}

/** The keys of each shelf on which a record belongs, by the shelf's name. */
function shelvesFor(record: Allocation | null): Map<string, string[]> {
  const shelves = new Map<string, string[]>();
  for (const keys of record === null ? [] : lookupKeyGroups(record)) shelves.set(JSON.stringify(keys), keys);
  return shelves;
}
