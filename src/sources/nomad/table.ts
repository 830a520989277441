import type { GroupSpec, Placement } from "../../evidence/evidence.ts";
import { internText } from "../../model/intern.ts";
import type { Unread } from "../../model/status.ts";
import { MultiMap } from "../../util/multimap.ts";
import type { Stub } from "./allocation.ts";
import type { NomadAllocation } from "./placement.ts";

export interface TableSink {
  /** `modifiedAtMs` is Nomad's time of the change. */
  placed(placement: Placement, modifiedAtMs: number): void;
  ended(id: string): void;
  /** An allocation is no longer wanted: it has been read, or has ended. */
  settled(id: string): void;
}

/** Which version of a live allocation we have reported. What that version said is the ledger's to keep. */
export interface HeldVersion extends Pick<Placement, "id" | "namespace" | "job" | "nodeId" | "modifyIndex" | "evalId"> {
  stopping: boolean;
  /** For its later events, which come without their job. Null when the job must be read again. */
  spec: GroupSpec | null;
}

/** A version that we have heard of, and cannot report until it has been read. */
export interface WantedVersion extends Unread {
  modifyIndex: number;
  /** That version as the stream gave it, lacking only its job. */
  streamed: NomadAllocation | null;
}

/**
 * The versions of the live allocations, and the rules by which the stream, lists and reads, which all race, may change
 * them: only a higher ModifyIndex counts, and nothing that has ended is revived by older news.
 */
export class VersionTable {
  readonly #sink: TableSink;
  readonly #held = new Map<string, HeldVersion>();
  readonly #heldByJob = new MultiMap<string>();
  readonly #wanted = new Map<string, WantedVersion>();
  /** When each allocation ended, kept until a full list has passed that index. */
  readonly #ended = new Map<string, number>();
  /** The index of the last full list. Whatever is older, and was not in it, is gone. */
  #floor = 0;
  #highest = 0;

  constructor(sink: TableSink) {
    this.#sink = sink;
  }

  /** The highest index that Nomad's allocations table is known to have reached. */
  get highest(): number {
    return this.#highest;
  }

  get held(): ReadonlyMap<string, Readonly<HeldVersion>> {
    return this.#held;
  }

  get wanted(): ReadonlyMap<string, Readonly<WantedVersion>> {
    return this.#wanted;
  }

  /** The allocations of one job that we hold or want. */
  ofJob(namespace: string, job: string): string[] {
    const wanted = [...this.#wanted.values()].filter((each) => each.namespace === namespace && each.job === job);
    return [...this.#heldByJob.get(`${namespace}/${job}`), ...wanted.map(({ id }) => id)];
  }

  isNews(id: string, modifyIndex: number): boolean {
    const held = this.#held.get(id);
    if (held !== undefined) return modifyIndex > held.modifyIndex - (held.spec === null ? 1 : 0);
    return this.#wanted.has(id) || modifyIndex > (this.#ended.get(id) ?? this.#floor);
  }

  /** Notes a placement that has been reported: by `put`, or by the last writer. */
  hold({ id, namespace, job, nodeId, modifyIndex, evalId, state }: Placement, spec: GroupSpec | null): void {
    this.#highest = Math.max(this.#highest, modifyIndex);
    if (!this.#held.has(id)) this.#heldByJob.add(`${namespace}/${job}`, id);
    this.#held.set(id, { id, namespace, job, nodeId, modifyIndex, evalId, stopping: state === "stopping", spec });
  }

  want(stub: Stub, streamed: NomadAllocation | null = null): void {
    const id = stub.ID;
    // At a cold start the whole cluster is wanted.
    this.#wanted.set(id, {
      id,
      namespace: internText(stub.Namespace),
      job: internText(stub.JobID),
      group: internText(stub.TaskGroup),
      nodeId: internText(stub.NodeID),
      nodeName: internText(stub.NodeName),
      modifyIndex: stub.ModifyIndex,
      streamed,
    });
    this.#ended.delete(id);
  }

  put(placement: Placement, modifiedAtMs: number): void {
    const { id, modifyIndex } = placement;
    if (!this.isNews(id, modifyIndex)) return;
    this.hold(placement, placement.spec);
    this.#ended.delete(id);
    this.#sink.placed(placement, modifiedAtMs);
    if (modifyIndex >= (this.#wanted.get(id)?.modifyIndex ?? Number.POSITIVE_INFINITY)) this.#settle(id);
  }

  /** The allocation was dead or gone at this index of the allocations table. */
  end(id: string, nomadIndex: number): void {
    if (nomadIndex < this.#newest(id)) return;
    this.#highest = Math.max(this.#highest, nomadIndex);
    this.#ended.set(id, nomadIndex);
    const held = this.#held.get(id);
    if (held !== undefined) {
      this.#held.delete(id);
      this.#heldByJob.delete(`${held.namespace}/${held.job}`, id);
      this.#sink.ended(id);
    }
    this.#settle(id);
  }

  /** Takes in a live row of the list at `listIndex`, and returns whether its allocation is wanted because of it. */
  compare(stub: Stub, listIndex: number): boolean {
    const { ID, ModifyIndex, JobVersion } = stub;
    if (this.#newest(ID) > listIndex) return false;
    const held = this.#held.get(ID);
    if (held !== undefined) {
      // Nomad's state was restored.
      if (ModifyIndex < held.modifyIndex) held.modifyIndex = 0;
      // Nomad can give an allocation a newer job without a new evaluation, as when its node disconnects.
      if (JobVersion !== null && JobVersion !== held.spec?.jobVersion) held.spec = null;
      if (held.modifyIndex > 0 && !this.isNews(ID, ModifyIndex)) return false;
    }
    if (this.#wanted.get(ID)?.modifyIndex !== ModifyIndex) this.want(stub);
    return true;
  }

  /** A full list at this index has been taken in. */
  listed(listIndex: number): void {
    this.#floor = listIndex;
    for (const [id, endedAt] of this.#ended) if (endedAt <= listIndex) this.#ended.delete(id);
  }

  /** Nomad's index fell, so the versions up to `highest` belong to another history. */
  forgetVersions(highest: number): void {
    for (const held of this.#held.values()) if (held.modifyIndex <= highest) held.modifyIndex = 0;
    for (const wanted of this.#wanted.values()) Object.assign(wanted, { modifyIndex: 0, streamed: null });
    this.#ended.clear();
    this.#floor = 0;
    this.#highest = 0;
  }

  /** The index of the latest thing that we know about an allocation. */
  #newest(id: string): number {
    const reported = this.#held.get(id)?.modifyIndex ?? this.#ended.get(id) ?? 0;
    return Math.max(reported, this.#wanted.get(id)?.modifyIndex ?? 0);
  }

  #settle(id: string): void {
    if (this.#wanted.delete(id)) this.#sink.settled(id);
  }
}
