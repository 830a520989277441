import type { LRUCache } from "lru-cache";
import type { Allocation } from "../model/record.ts";
import { Listings, type ListingsContext } from "./listings.ts";
import type { RecordSets } from "./record-sets.ts";

export interface BranchContext extends ListingsContext {
  recordOf(id: string): Allocation | undefined;
  /** The listings of the branches that have needed theirs most recently. */
  recent: LRUCache<Branch, Listings>;
}

/**
 * The names at and below one job's or one service's. They are worked out when one of them is asked for, so a server
 * pays for the names that its clients use. The listings take kilobytes for each allocation, so only a few branches have
 * theirs, and keep them up to date. The others keep their answers until they next change.
 */
export class Branch {
  readonly #top: string;
  readonly #context: BranchContext;
  readonly #ids = new Set<string>();
  /** Null from a change until the next query. */
  #answers: Map<string, RecordSets> | null = null;
  /** Every name, between line breaks, from when the listings were dropped until the next change. */
  #names: string | null = null;

  constructor(top: string, context: BranchContext) {
    this.#top = top;
    this.#context = context;
  }

  get size(): number {
    return this.#ids.size;
  }

  /** Adds or replaces a record, or with null deletes it. */
  put(id: string, record: Allocation | null): void {
    if (record === null) this.#ids.delete(id);
    else this.#ids.add(id);
    this.#answers = null;
    this.#names = null;
    this.#context.recent.peek(this)?.put(id, record);
  }

  /** Null if there is no such name. */
  find(name: string): RecordSets | null {
    const known = this.#answers?.get(name);
    if (known !== undefined) return known;
    if (this.#names?.includes(`\n${name}\n`) === false) return null;
    const sets = (this.#context.recent.get(this) ?? this.#list()).find(name);
    if (sets !== null) this.#answers = (this.#answers ?? new Map()).set(name, sets);
    return sets;
  }

  /** Its listings are being dropped. A name that does not exist must not bring them back. */
  keepNamesOf(listings: Listings): void {
    this.#names = ["", ...listings.names, ""].join("\n");
  }

  #list(): Listings {
    const listings = new Listings(this.#top, this.#context);
    for (const id of this.#ids) listings.put(id, this.#context.recordOf(id) ?? null);
    this.#context.recent.set(this, listings);
    return listings;
  }
}
