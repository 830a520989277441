import { LRUCache } from "lru-cache";
import { isRoutable } from "../model/reach.ts";
import type { Allocation } from "../model/record.ts";
import { Records } from "../model/records.ts";
import { MultiMap } from "../util/multimap.ts";
import { Branch, type BranchContext } from "./branch.ts";
import type { Listings, ListingsContext } from "./listings.ts";
import { branchesOf } from "./names.ts";

/** The branches that have their listings may have this many allocations in all. */
const LISTED_ALLOCATIONS = 4_000;
/** However large a branch is, it leaves room for others. */
const MOST_FOR_ONE = LISTED_ALLOCATIONS / 8;

/** Records that can be found by the branches that they have names in, and by address. */
export class ZoneRecords extends Records {
  readonly #context: BranchContext;
  readonly #branches = new Map<string, Branch>();
  /** The branches below each `<namespace>.job` and `<namespace>.service`, which exist while they have any. */
  readonly #namespaces = new MultiMap<string>();
  /** The allocation that holds each cluster-scoped address. */
  readonly #holders = new Map<string, string>();

  constructor({ domain, warn }: ListingsContext) {
    super();
    const recent = new LRUCache<Branch, Listings>({
      maxSize: LISTED_ALLOCATIONS,
      sizeCalculation: (_, branch) => Math.min(branch.size, MOST_FOR_ONE),
      dispose: (listings, branch) => branch.keepNamesOf(listings),
    });
    this.#context = { domain, warn, recent, recordOf: (id) => this.get(id) };
  }

  branch(top: string): Branch | undefined {
    return this.#branches.get(top);
  }

  hasBranchBelow(name: string): boolean {
    return this.#namespaces.has(name);
  }

  holderOf(ip: string): Allocation | undefined {
    return this.get(this.#holders.get(ip) ?? "");
  }

  override put(id: string, record: Allocation | null): void {
    const before = this.get(id) ?? null;
    super.put(id, record);
    // Its strings are those that are held anyway.
    const after = this.get(id) ?? null;
    for (const ip of heldBy(before)) if (this.#holders.get(ip) === id) this.#holders.delete(ip);
    const tops = after === null ? new Set<string>() : branchesOf(after);
    for (const top of before === null ? [] : branchesOf(before)) if (!tops.has(top)) this.#leave(top, id);
    if (after === null) return;
    for (const ip of heldBy(after)) this.#holders.set(ip, after.id);
    for (const top of tops) this.#enter(top, after);
  }

  #enter(top: string, record: Allocation): void {
    const branch = this.#branches.get(top) ?? new Branch(top, this.#context);
    branch.put(record.id, record);
    if (this.#branches.has(top)) return;
    this.#branches.set(top, branch);
    this.#namespaces.add(parentOf(top), top);
  }

  #leave(top: string, id: string): void {
    const branch = this.#branches.get(top);
    branch?.put(id, null);
    if (branch?.size !== 0) return;
    this.#context.recent.delete(branch);
    this.#branches.delete(top);
    this.#namespaces.delete(parentOf(top), top);
  }
}

function parentOf(name: string): string {
  return name.slice(name.indexOf(".") + 1);
}

function heldBy(record: Allocation | null): string[] {
  return record?.addresses.filter(isRoutable).map(({ ip }) => ip) ?? [];
}
