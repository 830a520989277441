import { isDeepStrictEqual } from "node:util";
import PQueue from "p-queue";
import type { Logger } from "pino";
import { NamespaceGone, pin } from "../../../nftables/nft.ts";
import type { Table } from "../../../nftables/table.ts";
import { describeError } from "../../../util/errors.ts";
import type { WorkloadNamespace } from "../../namespaces.ts";
import { addressesOf, type KernelPlan } from "../plan/plan.ts";
import type { Counted } from "../tables/denials.ts";
import { GUARD_TABLE, guardTable } from "../tables/guards.ts";
import { WORKLOAD_TABLE, type WorkloadRules, workloadTable } from "../tables/workload.ts";
import { KeptTable } from "./kept-table.ts";

/** nft spends most of a deletion waiting for the kernel, so a few at once are quicker even on one core. */
const CONCURRENCY = 4;
/** Reading a table back takes a process. So a recheck reads only this many, however many the node has. */
const RECHECKED_AT_ONCE = 3;
/** After all of a large table's elements have been read, the next such reading waits some sixty times as long as that took. */
const REST_MS_PER_ELEMENT = 2;

interface Slot {
  table: KeptTable;
  /** What its table was last built from; null if it must be built again whatever that was. */
  built: unknown;
  error: string | null;
}

interface WorkloadSlot extends Slot {
  namespace: WorkloadNamespace;
  /** A short job ends before its table's turn comes, so the namespace is kept until its denials have been read. */
  pinned: ReturnType<typeof pin>;
}

/** Takes what a table has counted, with the allocation whose table it is, or null for the node's. */
type NoteDenials = (moved: Counted[], owner: string | null) => void;

/** All of the node's tables: the guards, and one in each namespace that needs it. */
export class KernelTables {
  readonly #log: Logger;
  readonly #noteDenials: NoteDenials;
  readonly #guards: Slot = { table: new KeptTable(GUARD_TABLE), built: null, error: null };
  /** Least recently rechecked first. */
  readonly #workloads = new Map<string, WorkloadSlot>();
  readonly #queue = new PQueue({ concurrency: CONCURRENCY });
  readonly #guardWrites = new PQueue({ concurrency: 1 });
  /** Set while a `write` is under way. */
  #writeGuards: (() => Promise<void>) | null = null;
  /** No pass waits for these. */
  readonly #lastReadings = new PQueue({ concurrency: 1 });
  /** The addresses on this node that the guards in the kernel are for. */
  #guarded: ReadonlySet<string> = new Set();

  constructor(log: Logger, noteDenials: NoteDenials) {
    this.#noteDenials = noteDenials;
    this.#log = log;
  }

  /** Why the guards could not be written. */
  get error(): string | null {
    return this.#guards.error;
  }

  /** The allocations whose table could not be written. */
  get failures(): { id: string; reason: string }[] {
    return [...this.#workloads.values()].flatMap(({ namespace, error }) =>
      error === null ? [] : { id: namespace.allocationId, reason: error },
    );
  }

  /** When `write` must next be called to renew a lease. */
  dueAt(currentAt: number): number {
    return Math.min(...[this.#guards, ...this.#workloads.values()].map(({ table }) => table.dueAt(currentAt)));
  }

  /** Has the next `write` compare the guards, and the next few namespaces in turn, with the kernel. */
  recheck(): void {
    const next = [...this.#workloads].filter(([, { table }]) => table.exists).slice(0, RECHECKED_AT_ONCE);
    for (const [key, slot] of next) {
      this.#workloads.delete(key);
      this.#workloads.set(key, slot);
      slot.table.distrust();
    }
    if (this.#guards.table.exists) this.#guards.table.distrust();
    this.#nextToReadWhole()?.distrustElements();
  }

  /** Of the tables that are too large to be read whole at each turn, the one that has waited longest, if it is time. */
  #nextToReadWhole(): KeptTable | undefined {
    const large = [this.#guards, ...this.#workloads.values()]
      .flatMap(({ table }) => (table.skimmed === null ? [] : { table, ...table.skimmed }))
      .sort((a, b) => a.comparedAt - b.comparedAt);
    const latest = large.at(-1);
    const hasRested = latest && performance.now() >= latest.comparedAt + latest.elements * REST_MS_PER_ELEMENT;
    return hasRested ? large[0]?.table : undefined;
  }

  /** Someone, perhaps we, has deleted a rule of the guards. Their repair does not wait for a hundred other tables. */
  distrustGuards(): void {
    this.#guards.table.distrust();
    if (this.#guardWrites.size === 0) void this.#writeGuards?.();
  }

  /** Has the next `write` read these namespaces' tables first, since the gate has written there. */
  distrust(inodes: number[]): void {
    for (const slot of this.#workloads.values()) {
      if (!inodes.includes(slot.namespace.inode)) continue;
      slot.table.distrust();
      slot.built = null;
    }
  }

  /** One table's failure does not stop the others. `currentAt` is when the rules were last known to be current. */
  async write({ workloads, guards, guarded }: KernelPlan, node: string[], currentAt: number): Promise<void> {
    this.#writeGuards = () =>
      this.#guardWrites.add(async () => {
        await this.#write(this.#guards, [guards], () => guards && guardTable(guards), currentAt);
        if (this.#guards.error === null) this.#guarded = guarded;
      });
    const guardsWritten = this.#writeGuards();
    // When only the members of sets have changed, no table has to wait for another.
    if (!isDeepStrictEqual(guarded, this.#guarded)) await guardsWritten;

    const keys = new Set(workloads.map(({ namespace }) => keyOf(namespace)));
    for (const [key, slot] of this.#workloads) if (!keys.has(key)) this.#retire(key, slot);
    const write = async ({ namespace, rules: planned }: KernelPlan["workloads"][number]): Promise<void> => {
      // Until the guard is there, any neighbour can pass for the node by way of a mapped port.
      const addresses = addressesOf(namespace).filter((ip) => !node.includes(ip));
      const admitsNode =
        planned.ingress === null || (addresses.length > 0 && addresses.every((ip) => this.#guarded.has(ip)));
      const rules: WorkloadRules = { ...planned, node: admitsNode ? node : [] };
      const slot = this.#slotOf(namespace);
      if (!slot.table.needsWrite(currentAt) && isDeepStrictEqual(slot.built, rules)) return;
      await this.#queue.add(async () => {
        await this.#write(slot, rules, () => workloadTable(rules), currentAt, namespace.allocationId);
        if (slot.pinned === null && slot.table.countsDenials) slot.pinned = pin(namespace);
      });
    };
    // The gate may be holding a newcomer back. It is let go only once its address has left the other tables.
    const isNewcomer = ({ namespace, reusesAddress }: KernelPlan["workloads"][number]): boolean =>
      reusesAddress || !this.#workloads.has(keyOf(namespace));
    const [newcomers, others] = [workloads.filter(isNewcomer), workloads.filter((each) => !isNewcomer(each))];
    await Promise.all([guardsWritten, ...others.map(write)]);
    await Promise.all(newcomers.map(write));
    this.#writeGuards = null;
    await this.#guardWrites.onIdle();
  }

  #retire(key: string, { table, namespace, pinned }: WorkloadSlot): void {
    this.#workloads.delete(key);
    if (pinned === null) return;
    const allocation = namespace.allocationId;
    void this.#lastReadings
      .add(() => table.readLast(pinned))
      .catch((error: unknown) => this.#log.warn({ allocation, reason: describeError(error) }, "cannot read denials"))
      .finally(() => {
        pinned.close();
        this.#passOnDenials(table, allocation);
      });
  }

  #passOnDenials(table: KeptTable, allocation: string | null): void {
    const moved = table.takeDenials();
    if (moved.length > 0) this.#noteDenials(moved, allocation);
  }

  #slotOf(namespace: WorkloadNamespace): WorkloadSlot {
    const slot = this.#workloads.get(keyOf(namespace)) ?? {
      table: new KeptTable(WORKLOAD_TABLE, namespace),
      built: null,
      error: null,
      namespace,
      pinned: null,
    };
    slot.namespace = namespace;
    this.#workloads.set(keyOf(namespace), slot);
    return slot;
  }

  async #write(
    slot: Slot,
    built: object,
    build: () => Table | null,
    currentAt: number,
    allocation?: string,
  ): Promise<void> {
    const unchanged = isDeepStrictEqual(slot.built, built);
    if (unchanged && !slot.table.needsWrite(currentAt)) return;
    if (unchanged && (await slot.table.provesIntact(currentAt)))
      return this.#passOnDenials(slot.table, allocation ?? null);
    try {
      const table = build();
      // Differences do not apply to a table that has just been flushed. The second try makes it anew.
      const differed = await slot.table.write(table, currentAt).catch(() => slot.table.write(table, currentAt));
      if (differed && unchanged && slot.error === null)
        this.#log.warn({ allocation }, "repaired rules that someone had changed");
      Object.assign(slot, { built, error: null });
    } catch (error) {
      const reason = error instanceof NamespaceGone ? null : describeError(error);
      if (reason !== null && reason !== slot.error) this.#log.error({ allocation, reason }, "cannot write rules");
      Object.assign(slot, { built: null, error: reason });
    }
    this.#passOnDenials(slot.table, allocation ?? null);
  }
}

function keyOf({ path, inode }: WorkloadNamespace): string {
  return `${path} ${inode}`;
}
