import { listTable } from "../../nftables/listing.ts";
import { type Namespace, transact } from "../../nftables/nft.ts";
import { changes, type Held, heldIn, removal, type Table } from "../../nftables/table.ts";
import { olderConnections } from "./older-connections.ts";
import { type Counted, denialsIn } from "./tables/denials.ts";
import { type Leases, renewalAt, renewals } from "./tables/leases.ts";
import { OLDER } from "./tables/workload.ts";

/** One table in one namespace, and what we know the kernel to hold of it. */
export class KeptTable {
  denials: Counted[] = [];
  readonly #name: string;
  readonly #namespace: Namespace | undefined;
  /** Null: there is no table. `unread`: someone may have changed it. `unusable`: differences will not mend it. */
  #held: Held | null | "unread" | "unusable" = "unread";
  #leases: Leases = new Map();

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
    return typeof this.#held === "string" || this.dueAt(currentAt) <= performance.now();
  }

  /** Has the next `write` compare with the kernel, which also brings `denials` up to date. */
  distrust(): void {
    if (this.#held !== "unusable") this.#held = "unread";
  }

  /** Makes the kernel hold `wanted`, or no table, in one transaction. Gives whether anything differed. */
  async write(wanted: Table | null, currentAt: number): Promise<boolean> {
    const before = this.#held;
    // So it stays if anything below fails. The next try then makes the table anew.
    this.#held = "unusable";
    const known = before === "unread" ? await this.#read() : before;
    const held = known === "unusable" ? null : known;
    const start = known === "unusable" || (held !== null && wanted === null) ? removal(this.#name) : [];
    const edits = wanted && changes(this.#name, held, wanted);
    const leases = wanted && renewals(this.#name, wanted, held === null ? new Map() : this.#leases, currentAt);
    const differences = [...start, ...(edits?.commands ?? [])];
    const commands = [...differences, ...(leases?.commands ?? [])];

    if (commands.length > 0) await transact(commands, this.#namespace);
    const older = `${OLDER.ingress}_v4`;
    if (this.#namespace && wanted?.sets.has(older) && !held?.sets.has(older)) {
      const connections = await olderConnections(this.#namespace);
      if (connections.length > 0) await transact(connections, this.#namespace);
    }
    this.#held = edits?.after ?? null;
    this.#leases = leases?.after ?? new Map();
    if (wanted === null) this.denials = [];
    return differences.length > 0;
  }

  async #read(): Promise<Held | null | "unusable"> {
    const listing = await listTable(this.#name, this.#namespace);
    if (listing === null) return null;
    this.denials = denialsIn(listing, this.denials);
    this.#leases = new Map([...this.#leases].filter(([set]) => listing.sets.get(set)?.elements.length));
    return listing.dormant ? "unusable" : heldIn(listing);
  }
}
