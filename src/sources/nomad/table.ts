import type { Placement } from "../../evidence/evidence.ts";
import { type Head, hasEnded, type Stub } from "./allocation.ts";

export interface TableSink {
  /** `modifiedAtMs` is Nomad's time of the change. */
  placed(placement: Placement, modifiedAtMs: number): void;
  ended(id: string): void;
}

export type Known = Pick<Placement, "id" | "namespace" | "job" | "modifyIndex">;

/**
 * The live allocations, and the rules by which the stream, lists and fetches, which all race, may change them: only a
 * higher ModifyIndex counts, and nothing that has ended is revived by older news.
 */
export class Table {
  readonly #sink: TableSink;
  readonly #live = new Map<string, Placement>();
  /** Alive, but still being fetched. */
  readonly #expected = new Map<string, Known>();
  /** When each allocation ended, kept until a full list has passed that index. */
  readonly #ended = new Map<string, number>();
  /** The index of the last full list. Whatever is older, and was not in it, is gone. */
  #floor = 0;
  #highest = 0;

  constructor(sink: TableSink, stored: Iterable<Placement>) {
    this.#sink = sink;
    for (const placement of stored) {
      this.#live.set(placement.id, placement);
      this.#highest = Math.max(this.#highest, placement.modifyIndex);
    }
  }

  /** The highest index that Nomad's allocations table is known to have reached. */
  get highest(): number {
    return this.#highest;
  }

  get(id: string): Placement | undefined {
    return this.#live.get(id);
  }

  isNews(id: string, modifyIndex: number): boolean {
    const known = this.#live.get(id)?.modifyIndex ?? this.#ended.get(id) ?? (this.#expected.has(id) ? 0 : this.#floor);
    return modifyIndex > known;
  }

  expect({ ID, Namespace, JobID, ModifyIndex }: Head): void {
    if (this.#live.has(ID)) return;
    this.#expected.set(ID, { id: ID, namespace: Namespace, job: JobID, modifyIndex: ModifyIndex });
    this.#ended.delete(ID);
  }

  put(placement: Placement, modifiedAtMs: number): void {
    const { id, modifyIndex } = placement;
    if (!this.isNews(id, modifyIndex)) return;
    this.#highest = Math.max(this.#highest, modifyIndex);
    this.#live.set(id, placement);
    this.#expected.delete(id);
    this.#ended.delete(id);
    this.#sink.placed(placement, modifiedAtMs);
  }

  /** The allocation was dead or gone at this index of the allocations table. */
  end(id: string, nomadIndex: number): void {
    if (nomadIndex < (this.#live.get(id)?.modifyIndex ?? this.#ended.get(id) ?? 0)) return;
    this.#highest = Math.max(this.#highest, nomadIndex);
    this.#ended.set(id, nomadIndex);
    this.#expected.delete(id);
    if (this.#live.delete(id)) this.#sink.ended(id);
  }

  /** Takes in one row of the list at `listIndex`, and returns whether the allocation must be fetched. */
  compare(stub: Stub, listIndex: number): boolean {
    const { ID, ModifyIndex, JobVersion } = stub;
    const known = this.#live.get(ID);
    if ((known?.modifyIndex ?? this.#ended.get(ID) ?? 0) > listIndex) return false;
    if (hasEnded(stub)) {
      if (known !== undefined || this.#expected.has(ID)) this.end(ID, listIndex);
      return false;
    }
    if (known === undefined) this.expect(stub);
    // Either Nomad's state was restored, or we matched the allocation to the wrong version of its job.
    else if (ModifyIndex < known.modifyIndex || (JobVersion ?? known.spec.jobVersion) !== known.spec.jobVersion) {
      this.#forgetVersion(known);
    }
    return this.isNews(ID, ModifyIndex);
  }

  /** The allocations that we hold and that pass the test. */
  where(test: (known: Known) => boolean): Known[] {
    const found: Known[] = [];
    for (const known of this.#live.values()) if (test(known)) found.push(known);
    for (const known of this.#expected.values()) if (test(known)) found.push(known);
    return found;
  }

  /** A full list at this index has been taken in. */
  listed(listIndex: number): void {
    this.#floor = listIndex;
    for (const [id, endedAt] of this.#ended) if (endedAt <= listIndex) this.#ended.delete(id);
  }

  /** Nomad's index fell, so the versions up to `highest` belong to another history. */
  forgetVersions(highest: number): void {
    for (const known of this.#live.values()) if (known.modifyIndex <= highest) this.#forgetVersion(known);
    this.#expected.clear();
    this.#ended.clear();
    this.#floor = 0;
    this.#highest = 0;
  }

  #forgetVersion(known: Placement): void {
    this.#live.set(known.id, { ...known, modifyIndex: 0 });
  }
}
