import { randomInt } from "node:crypto";
import { type Listing, listTable, skimTable } from "../../../nftables/listing.ts";
import { type Namespace, transact } from "../../../nftables/nft.ts";
import {
  changes,
  type Held,
  heldIn,
  isAsHeld,
  removal,
  type Table,
  type TableChange,
} from "../../../nftables/table.ts";
import { type Counted, countsDenials, DenialCounters } from "../tables/denials.ts";
import { type Leases, renewalAt, renewals } from "../tables/leases.ts";
import { MAX_NUMBER } from "../tables/marks.ts";
import { GENERATION, OLDER, stamp } from "../tables/workload.ts";
import { olderConnections } from "./older-connections.ts";

/** Past this many elements, a table is mostly skimmed: nft takes seconds to list 100,000, and changes wait meanwhile. */
const LARGE = 5_000;

/** One table in one namespace, and what we know the kernel to hold of it. */
export class KeptTable {
  readonly #counters = new DenialCounters();
  #denials: Counted[] = [];
  readonly #name: string;
  readonly #namespace: Namespace | undefined;
  /** Null: there is no table. `unread`: someone may have changed it. `unusable`: differences will not mend it. */
  #held: Held | null | "unread" | "unusable" = "unread";
  /** Apart from `#held`, since the doubt may come during a write. */
  #distrusted = false;
  /** The last reading that had all elements. Null if the next must have them too. */
  #wholeReading: { handle: number; at: number } | null = null;
  #leases: Leases = new Map();
  /** Connections may still bear the generations of an earlier table, so the first is not always the same. */
  #generation = randomInt(MAX_NUMBER) + 1;

  constructor(name: string, namespace?: Namespace) {
    this.#name = name;
    this.#namespace = namespace;
  }

  get exists(): boolean {
    return this.#held !== null;
  }

  /** Null unless its readings leave the peers out: how many elements it has, and when those were last compared. */
  get skimmed(): { elements: number; comparedAt: number } | null {
    const elements = [...(this.#known?.sets.values() ?? [])].reduce((sum, set) => sum + (set.elements?.length ?? 0), 0);
    return this.#wholeReading !== null && elements > LARGE ? { elements, comparedAt: this.#wholeReading.at } : null;
  }

  get #known(): Held | null {
    return typeof this.#held === "string" ? null : this.#held;
  }

  get #setNames(): string[] {
    return [...(this.#known?.sets.keys() ?? [])];
  }

  /** When a lease must next be renewed. */
  dueAt(currentAt: number): number {
    if (this.#held === "unusable") return Number.POSITIVE_INFINITY;
    return Math.min(...[...this.#leases].map(([set, endsAt]) => renewalAt(set, endsAt, currentAt)));
  }

  /** Whether `write` has work to do even for the same table as last time. */
  needsWrite(currentAt: number): boolean {
    return this.#distrusted || typeof this.#held === "string" || this.dueAt(currentAt) <= performance.now();
  }

  /** Has the next `write` compare with the kernel, which also reads the counters of denials. */
  distrust(): void {
    this.#distrusted = true;
  }

  /** The same, with every element, however many there are. */
  distrustElements(): void {
    this.#wholeReading = null;
    this.distrust();
  }

  /** Whether a reading shows that `write` has nothing to do for the same table as last time, which saves building it. */
  async provesIntact(currentAt: number): Promise<boolean> {
    if (this.#known === null || this.dueAt(currentAt) <= performance.now()) return false;
    this.#distrusted = false;
    const isIntact = await this.#isIntact();
    this.#distrusted ||= !isIntact;
    return isIntact;
  }

  get countsDenials(): boolean {
    return this.#setNames.some(countsDenials);
  }

  /** What the readings since the last call have found. */
  takeDenials(): Counted[] {
    return this.#denials.splice(0);
  }

  /** Reads the counters once more, by another way into the namespace, whose own path may be gone. */
  async readLast(namespace: Namespace): Promise<void> {
    await this.#list(namespace, this.#setsToSkim());
  }

  /** Makes the kernel hold `wanted`, or no table, in one transaction. Gives whether anything differed. */
  async write(wanted: Table | null, currentAt: number): Promise<boolean> {
    // What a set has counted goes with it.
    const losesCounts = this.#setNames.some((set) => countsDenials(set) && !wanted?.sets.has(set));
    let mustRead = this.#distrusted || losesCounts;
    this.#distrusted = false;
    if (mustRead && this.skimmed !== null) mustRead = !(await this.#isIntact());
    const before = mustRead && this.#held !== "unusable" ? "unread" : this.#held;
    // So it stays if anything below fails. The next try then makes the table anew.
    this.#held = "unusable";
    const known = before === "unread" ? await this.#read() : before;
    const held = known === "unusable" ? null : known;
    const start = known === "unusable" || (held !== null && wanted === null) ? removal(this.#name) : [];
    let edits = wanted && changes(this.#name, held, stamp(wanted, this.#generation));
    if (wanted && edits?.mayNarrow && held !== null) edits = this.#withNewGeneration(wanted, edits);
    const leases = wanted && renewals(this.#name, wanted, held === null ? new Map() : this.#leases, currentAt);
    const differences = [...start, ...(edits?.commands ?? [])];
    const commands = [...differences, ...(leases?.commands ?? [])];

    if (held === null) {
      this.#counters.reset();
      this.#wholeReading = null;
    }
    if (commands.length > 0) await transact(commands, this.#namespace);
    for (const set of held?.sets.keys() ?? []) if (!wanted?.sets.has(set)) this.#counters.forget(set);
    const older = `${OLDER.ingress}_v4`;
    if (this.#namespace && wanted?.sets.has(older) && !held?.sets.has(older)) {
      const connections = await olderConnections(this.#namespace);
      if (edits && connections.length > 0) {
        edits = this.#withNewGeneration(wanted, { ...edits, commands: connections });
        await transact(edits.commands, this.#namespace);
      }
    }
    this.#held = edits?.after ?? null;
    this.#leases = leases?.after ?? new Map();
    return differences.length > 0;
  }

  #withNewGeneration(wanted: Table, first: TableChange): TableChange {
    this.#generation = (this.#generation % MAX_NUMBER) + 1;
    const second = changes(this.#name, first.after, stamp(wanted, this.#generation));
    return { ...second, commands: [...first.commands, ...second.commands] };
  }

  async #isIntact(): Promise<boolean> {
    const [held, only] = [this.#known, this.#setsToSkim()];
    const listing = await this.#list(this.#namespace, only).catch(() => null);
    const hasLeases = [...this.#leases.keys()].every((set) => listing?.sets.get(set)?.elements.length);
    // A ruleset that someone has saved and loaded again has our rules, and the peers of that time.
    const isOurs = only === null || listing?.handle === this.#wholeReading?.handle;
    const isIntact = listing !== null && held !== null && hasLeases && isOurs && isAsHeld(listing, held, only);
    if (!isIntact) this.#wholeReading = null;
    else if (only === null) this.#wholeReading = { handle: listing.handle, at: performance.now() };
    return isIntact;
  }

  /** Null if all are to be read. */
  #setsToSkim(): string[] | null {
    if (this.skimmed === null) return null;
    return this.#setNames.filter((set) => countsDenials(set) || this.#leases.has(set) || set === GENERATION);
  }

  async #list(namespace: Namespace | undefined, only: string[] | null): Promise<Listing | null> {
    const startedMs = Date.now();
    const listing = await (only ? skimTable(this.#name, only, namespace) : listTable(this.#name, namespace));
    if (listing === null) return null;
    const { moved, crowded } = this.#counters.read(listing, startedMs);
    this.#denials = this.#denials.concat(moved);
    const flushes = crowded.map((set) => `flush set inet ${this.#name} ${set}`);
    if (flushes.length > 0) await transact(flushes, namespace);
    for (const set of crowded) this.#counters.forget(set);
    return listing;
  }

  async #read(): Promise<Held | null | "unusable"> {
    const listing = await this.#list(this.#namespace, null);
    if (listing === null) return null;
    this.#wholeReading = { handle: listing.handle, at: performance.now() };
    this.#generation = Number(listing.sets.get(GENERATION)?.elements[0]?.text ?? this.#generation);
    this.#leases = new Map([...this.#leases].filter(([set]) => listing.sets.get(set)?.elements.length));
    return listing.dormant ? "unusable" : heldIn(listing);
  }
}
