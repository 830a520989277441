import { isDeepStrictEqual } from "node:util";
import type { Evidence, ResolveSettings } from "../evidence/evidence.ts";
import { Holders } from "../evidence/holders.ts";
import {
  type PackedEvidence,
  type PlacedVersion,
  packEvidence,
  unpackEvidence,
  versionOf,
} from "../evidence/packed.ts";
import { resolve } from "../evidence/resolve.ts";
import type { AllocationRow } from "../feed/store.ts";
import type { FeedTable, Tables } from "../feed/tables.ts";
import { Wakeup } from "../loop/wakeup.ts";
import type { Allocation, Node } from "../model/record.ts";
import { IdGroups } from "../util/id-groups.ts";
import { LargeMap } from "../util/large-map.ts";

export type TakenRow = Required<AllocationRow>;

/** The evidence of every live allocation, and which of it has yet to be published. */
export class Ledger {
  /** Notified when there is something to publish. */
  readonly changed = new Wakeup();
  readonly #rules: ResolveSettings;
  readonly #evidence = new LargeMap<PackedEvidence>();
  readonly #byNode = new IdGroups();
  readonly #nodes = new Map<string, Node>();
  readonly #holders = new Holders();
  readonly #dirty = new LargeMap<true>();
  /** Where the last `take` stopped. A new iterator would first step over all that was taken before. */
  #untaken: Iterator<string, void> | null = null;
  /** Null until the first `take`. */
  #backlog: number | null = null;
  readonly #listeners: ((id: string, evidence: Evidence | undefined) => void)[] = [];
  #tables: Tables = new Map();

  constructor(rules: ResolveSettings) {
    this.#rules = rules;
  }

  /** Calls `hear` whenever an allocation's evidence has been set or deleted. */
  listen(hear: (id: string, evidence: Evidence | undefined) => void): void {
    this.#listeners.push(hear);
  }

  get(id: string): Evidence | undefined {
    const packed = this.#evidence.get(id);
    return packed && unpackEvidence(packed);
  }

  version(id: string): PlacedVersion | undefined {
    const packed = this.#evidence.get(id);
    return packed && versionOf(packed);
  }

  has(id: string): boolean {
    return this.#evidence.has(id);
  }

  ids(): Iterable<string> {
    return this.#evidence.keys();
  }

  onNode(nodeId: string): Evidence[] {
    return [...this.#byNode.get(nodeId)].flatMap((id) => this.get(id) ?? []);
  }

  idsOnNode(nodeId: string): string[] {
    return [...this.#byNode.get(nodeId)];
  }

  nodeName(nodeId: string): string {
    return this.#nodes.get(nodeId)?.name ?? "";
  }

  /** `stored` is the same evidence as the last writer left it, which need not be packed again. */
  set(evidence: Evidence, stored?: PackedEvidence): void {
    const { id, nodeId } = evidence.placement;
    const old = this.#evidence.get(id);
    const packed = stored ?? packEvidence(evidence, old);
    if (packed === old) return;
    this.#evidence.set(id, packed);
    if (old === undefined) this.#byNode.add(nodeId, id);
    this.touch(id);
    for (const hear of this.#listeners) hear(id, evidence);
  }

  delete(id: string): void {
    const old = this.get(id);
    if (old === undefined) return;
    this.#evidence.delete(id);
    this.#byNode.delete(old.placement.nodeId, id);
    this.touch(id);
    for (const hear of this.#listeners) hear(id, undefined);
  }

  /** A node that Nomad no longer lists is kept for as long as an allocation is on it. */
  setNodes(nodes: Node[]): void {
    const listed = new Set(nodes.map(({ id }) => id));
    for (const id of this.#nodes.keys()) if (!listed.has(id) && !this.#byNode.has(id)) this.#nodes.delete(id);
    for (const node of nodes) {
      if (isDeepStrictEqual(node, this.#nodes.get(node.id))) continue;
      this.#nodes.set(node.id, node);
      for (const id of this.#byNode.get(node.id)) this.touch(id);
    }
  }

  /** The tables as they are to be published. The map is a new one after each change. */
  get tables(): Tables {
    return this.#tables;
  }

  /** As it was last set, or as the last writer left it. Null if neither. */
  table(name: string): FeedTable | null {
    return this.#tables.get(name) ?? null;
  }

  /** States all of a table's rows. Only those that differ from the feed's are published. */
  setTable(name: string, rows: FeedTable): void {
    this.#tables = new Map(this.#tables).set(name, new Map(rows));
    this.changed.notify();
  }

  /** Has the allocation looked at again by the next `take`. */
  touch(id: string): void {
    this.#dirty.set(id, true);
    if (this.#backlog !== null) this.#backlog++;
    this.changed.notify();
  }

  /** Whether all has been taken. Only then do the latest rows of all allocations agree on their conflicts. */
  get settled(): boolean {
    return this.#dirty.size === 0;
  }

  /** How many changes have come since all was last taken. The publisher holds them until then. 0 before it has begun. */
  get backlog(): number {
    return this.#backlog ?? 0;
  }

  /** The allocations that may have changed since they were last taken, as they are now. It stops early at `enough`. */
  take(enough: () => boolean = () => false): TakenRow[] {
    const rows: TakenRow[] = [];
    // This also reaches those that are added on the way: the others in a conflict that has begun or ended.
    while (!this.settled) {
      const id = this.#takeDirty();
      const packed = this.#evidence.get(id) ?? null;
      const evidence = packed && unpackEvidence(packed);
      const record = evidence && this.#resolve(evidence);
      for (const other of this.#holders.update(record?.id ?? id, record)) this.#dirty.set(other, true);
      rows.push({ id, record, evidence, packed });
      if (enough()) break;
    }
    this.#backlog = this.settled ? 0 : (this.#backlog ?? this.#dirty.size);
    for (const row of rows) row.record &&= this.#holders.withConflicts(row.record);
    return rows;
  }

  /** There must be one. */
  #takeDirty(): string {
    this.#untaken ??= this.#dirty.keys()[Symbol.iterator]();
    const { done, value: id } = this.#untaken.next();
    if (!done) this.#dirty.delete(id);
    if (done || this.settled) this.#untaken = null;
    return done ? this.#takeDirty() : id;
  }

  #resolve(evidence: Evidence): Allocation {
    const { nodeId: id, nodeName: name } = evidence.placement;
    // An allocation can reach us a moment before its node does.
    return resolve(evidence, this.#nodes.get(id) ?? { id, name, address: null, datacenter: "" }, this.#rules);
  }
}
