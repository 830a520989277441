import { idOf, type PackedRecord } from "../model/packed-record.ts";
import type { Allocation } from "../model/record.ts";
import { Records } from "../model/records.ts";
import { lookupKeyGroups } from "../model/selector.ts";
import { IdGroups } from "../util/id-groups.ts";
import { MultiMap } from "../util/multimap.ts";
import { sameJson } from "../util/same-json.ts";

/**
 * Records that can be found by their lookup keys. Keys that go together, such as a node's ID and its name, lead to one
 * shelf, so a record takes three entries and not one for each key.
 */
export class FiledRecords extends Records {
  /** A shelf is named by its keys. */
  readonly #shelves = new IdGroups();
  readonly #shelvesByKey = new MultiMap<string>();

  /** Those that are filed under these keys, or all of them, in a new array and in no order. */
  under(keys: readonly string[] | null): PackedRecord[] {
    if (keys === null) return [...this.allPacked()];
    const filed = keys.flatMap((key): Iterable<string>[] =>
      key.startsWith("id:")
        ? [[key.slice("id:".length)]]
        : Array.from(this.#shelvesByKey.get(key), (shelf) => this.#shelves.get(shelf)),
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
    const old = this.get(id);
    const [before, after] = [old ? lookupKeyGroups(old) : [], record ? lookupKeyGroups(record) : []];
    super.put(id, record);
    // The groups that change least come first. From the first one that differs, all are filed anew.
    let same = 0;
    while (same < before.length && sameJson(before[same], after[same])) same++;
    for (const keys of before.slice(same)) this.#takeOff(keys, id);
    const packed = this.packed(id);
    if (packed !== undefined) for (const keys of after.slice(same)) this.#shelve(keys, idOf(packed));
  }

  #shelve(keys: string[], id: string): void {
    const shelf = JSON.stringify(keys);
    if (!this.#shelves.has(shelf)) for (const key of keys) this.#shelvesByKey.add(key, shelf);
    this.#shelves.add(shelf, id);
  }

  #takeOff(keys: string[], id: string): void {
    const shelf = JSON.stringify(keys);
    this.#shelves.delete(shelf, id);
    if (!this.#shelves.has(shelf)) for (const key of keys) this.#shelvesByKey.delete(key, shelf);
  }
}
