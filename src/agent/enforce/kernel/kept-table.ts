import { randomInt } from "node:crypto";
import { type Listing, listTable } from "../../../nftables/listing.ts";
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

  /** Whether a reading shows that `write` has nothing to do for the same table as last time, which saves building it. */
  async provesIntact(currentAt: number): Promise<boolean> {
    const held = this.#held;
    if (held === null || typeof held === "string" || this.dueAt(currentAt) <= performance.now()) return false;
    this.#distrusted = false;
    const listing = await this.#list(this.#namespace).catch(() => null);
    const hasLeases = [...this.#leases.keys()].every((set) => listing?.sets.get(set)?.elements.length);
    const isIntact = listing !== null && hasLeases && isAsHeld(listing, held);
    this.#distrusted ||= !isIntact;
    return isIntact;
  }

  get countsDenials(): boolean {
    return typeof this.#held === "object" && [...(this.#held?.sets.keys() ?? [])].some(countsDenials);
  }

  /** What the readings since the last call have found. */
  takeDenials(): Counted[] {
    return this.#denials.splice(0);
  }

  /** Reads the counters once more, by another way into the namespace, whose own path may be gone. */
  async readLast(namespace: Namespace): Promise<void> {
    await this.#list(namespace);
  }

  /** Makes the kernel hold `wanted`, or no table, in one transaction. Gives whether anything differed. */
  async write(wanted: Table | null, currentAt: number): Promise<boolean> {
    const sets = typeof this.#held === "object" ? [...(this.#held?.sets.keys() ?? [])] : [];
    // What a set has counted goes with it.
    const losesCounts = sets.some((set) => countsDenials(set) && !wanted?.sets.has(set));
    const before = (this.#distrusted || losesCounts) && this.#held !== "unusable" ? "unread" : this.#held;
    this.#distrusted = false;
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

    if (held === null) this.#counters.reset();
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

  async #list(namespace: Namespace | undefined): Promise<Listing | null> {
    const startedMs = Date.now();
    const listing = await listTable(this.#name, namespace);
    if (listing === null) return null;
    const { moved, crowded } = this.#counters.read(listing, startedMs);
    this.#denials = this.#denials.concat(moved);
    const flushes = crowded.map((set) => `flush set inet ${this.#name} ${set}`);
    if (flushes.length > 0) await transact(flushes, namespace);
    for (const set of crowded) this.#counters.forget(set);
    return listing;
  }

  async #read(): Promise<Held | null | "unusable"> {
    const listing = await this.#list(this.#namespace);
    if (listing === null) return null;
    this.#generation = Number(listing.sets.get(GENERATION)?.elements[0]?.text ?? this.#generation);
    this.#leases = new Map([...this.#leases].filter(([set]) => listing.sets.get(set)?.elements.length));
    return listing.dormant ? "unusable" : heldIn(listing);
  }
}
