import { LargeMap } from "../util/large-map.ts";
import { idOf, type PackedRecord, packRecord, unpackEach, unpackRecord } from "./packed-record.ts";
import type { Allocation } from "./record.ts";

/** Records by ID, held packed. */
export class Records {
  readonly #packed = new LargeMap<PackedRecord>();

  get size(): number {
    return this.#packed.size;
  }

  has(id: string): boolean {
    return this.#packed.has(id);
  }

  get(id: string): Allocation | undefined {
    const packed = this.#packed.get(id);
    return packed && unpackRecord(packed);
  }

  packed(id: string): PackedRecord | undefined {
    return this.#packed.get(id);
  }

  keys(): Iterable<string> {
    return this.#packed.keys();
  }

  values(): Iterable<Allocation> {
    return unpackEach(this.#packed.values());
  }

  allPacked(): Iterable<PackedRecord> {
    return this.#packed.values();
  }

  /** Adds or replaces a record, or with null deletes it. */
  put(id: string, record: Allocation | null): void {
    if (record === null) return void this.#packed.delete(id);
    const packed = packRecord(record, this.#packed.get(id));
    this.#packed.set(idOf(packed), packed);
  }
}
