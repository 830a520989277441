import type { Allocation } from "../model/record.ts";
import { listingsOf, type NameMember } from "./names.ts";
import { joinSets, type RecordSets } from "./record-sets.ts";

interface Name {
  listings: Set<NameMember>;
  /** How many listings are at this name or below it. A name that only has children exists too (RFC 8020). */
  uses: number;
  /** Null from a change until the next query. */
  sets: RecordSets | null;
  /** Whether the log has been told that it has two meanings. */
  reported: boolean;
}

export interface ListingsContext {
  domain: string;
  warn(message: string): void;
}

/** What the allocations of one branch put under each of its names. A change costs the same however many they are. */
export class Listings {
  readonly #top: string;
  readonly #context: ListingsContext;
  readonly #names = new Map<string, Name>();
  readonly #byAllocation = new Map<string, NameMember[]>();

  constructor(top: string, context: ListingsContext) {
    this.#top = top;
    this.#context = context;
  }

  get names(): Iterable<string> {
    return this.#names.keys();
  }

  /** Adds or replaces a record, or with null deletes it. */
  put(id: string, record: Allocation | null): void {
    const fresh = record === null ? [] : listingsOf(record, this.#top, this.#context.domain);
    for (const listing of fresh) this.#count(listing, +1);
    for (const listing of this.#byAllocation.get(id) ?? []) this.#count(listing, -1);
    if (record === null) this.#byAllocation.delete(id);
    else this.#byAllocation.set(id, fresh);
  }

  /** Null if there is no such name. */
  find(text: string): RecordSets | null {
    const name = this.#names.get(text);
    if (name === undefined) return null;
    name.sets ??= this.#join(text, name);
    return name.sets;
  }

  /** Enters a listing under its name, or takes it out, and counts that in each name up to the top of the branch. */
  #count(listing: NameMember, change: 1 | -1): void {
    const names = this.#names;
    for (let text = listing.name; text.length >= this.#top.length; text = text.slice(text.indexOf(".") + 1)) {
      const name = names.get(text) ?? { listings: new Set(), uses: 0, sets: null, reported: false };
      name.uses += change;
      if (name.uses > 0) names.set(text, name);
      else names.delete(text);
      if (text !== listing.name) continue;
      if (change > 0) name.listings.add(listing);
      else name.listings.delete(listing);
      name.sets = null;
    }
  }

  #join(text: string, name: Name): RecordSets {
    const listings = [...name.listings];
    const meanings = [...new Set(listings.map(({ meaning }) => meaning))];
    const ambiguous = meanings.length > 1;
    if (ambiguous && !name.reported) {
      const { domain, warn } = this.#context;
      warn(`${text}.${domain} gives no address, because it could mean ${meanings.sort().join(" or ")}: rename one`);
    }
    name.reported = ambiguous;
    const highest = listings.reduce((rank, listing) => Math.max(rank, listing.rank), Number.NEGATIVE_INFINITY);
    return joinSets(ambiguous ? [] : listings.filter(({ rank }) => rank === highest).map(({ sets }) => sets));
  }
}
