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

export interface BranchContext {
  domain: string;
  warn(message: string): void;
}

/**
 * The names at and below one job's or one service's. They are worked out when the first of them is asked for, and kept
 * up to date from then on. So a server pays for the names that its clients use, and not for the whole cluster's.
 */
export class Branch {
  readonly #top: string;
  readonly #context: BranchContext;
  readonly #records = new Map<string, Allocation>();
  #open: { names: Map<string, Name>; listings: Map<string, NameMember[]> } | null = null;

  constructor(top: string, context: BranchContext) {
    this.#top = top;
    this.#context = context;
  }

  get isEmpty(): boolean {
    return this.#records.size === 0;
  }

  /** Adds a record, or replaces the one with its ID. */
  set(record: Allocation): void {
    this.#records.set(record.id, record);
    this.#list(record.id, record);
  }

  delete(id: string): void {
    this.#records.delete(id);
    this.#list(id, null);
  }

  /** Null if there is no such name. */
  find(text: string): RecordSets | null {
    if (this.#open === null) {
      this.#open = { names: new Map(), listings: new Map() };
      for (const [id, record] of this.#records) this.#list(id, record);
    }
    const name = this.#open.names.get(text);
    if (name === undefined) return null;
    name.sets ??= this.#join(text, name);
    return name.sets;
  }

  #list(id: string, record: Allocation | null): void {
    if (this.#open === null) return;
    const { names, listings } = this.#open;
    const fresh = record === null ? [] : listingsOf(record, this.#top, this.#context.domain);
    for (const listing of fresh) this.#count(names, listing, +1);
    for (const listing of listings.get(id) ?? []) this.#count(names, listing, -1);
    if (record === null) listings.delete(id);
    else listings.set(id, fresh);
  }

  /** Enters a listing under its name, or takes it out, and counts that in each name up to the top of the branch. */
  #count(names: Map<string, Name>, listing: NameMember, change: 1 | -1): void {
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
