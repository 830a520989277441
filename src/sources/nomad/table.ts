import type { GroupSpec, Placement } from "../../evidence/evidence.ts";
import type { PlacedVersion } from "../../evidence/packed.ts";
import { internText } from "../../model/intern.ts";
import type { Unread } from "../../model/status.ts";
import { IdGroups } from "../../util/id-groups.ts";
import { LargeMap } from "../../util/large-map.ts";
import type { Stub } from "./allocation.ts";
import type { NomadAllocation } from "./placement.ts";

export interface TableSink {
  /** `modifiedAtMs` is Nomad's time of the change. */
  placed(placement: Placement, modifiedAtMs: number): void;
  ended(id: string): void;
  /** An allocation is no longer wanted: it has been read, or has ended. */
  settled(id: string): void;
}

/** The placements that the sink has been given, or has from the last writer, and has not been told the end of. */
export interface Reported {
  has(id: string): boolean;
  get(id: string): PlacedVersion | undefined;
  keys(): Iterable<string>;
}

/** Which version of a live allocation we have reported. */
export interface HeldVersion extends Omit<PlacedVersion, "spec"> {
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
  readonly #reported: Reported;
  /** Those whose job must be read again. */
  readonly #outdated = new Set<string>();
  /** Those whose ModifyIndex is from before a restore, and so counts as 0. */
  readonly #unversioned = new Set<string>();
  /** The node of each that is stopping. */
  readonly #stopping = new Map<string, string>();
  readonly #heldByJob = new IdGroups();
  readonly #wanted = new LargeMap<WantedVersion>();
  /** When each allocation ended, kept until a full list has passed that index. */
  readonly #ended = new Map<string, number>();
  /** The index of the last full list. Whatever is older, and was not in it, is gone. */
  #floor = 0;
  #highest = 0;

  constructor(sink: TableSink, reported: Reported) {
    this.#sink = sink;
    this.#reported = reported;
  }

  /** The highest index that Nomad's allocations table is known to have reached. */
  get highest(): number {
    return this.#highest;
  }

  holds(id: string): boolean {
    return this.#reported.has(id);
  }

  heldIds(): Iterable<string> {
    return this.#reported.keys();
  }

  held(id: string): HeldVersion | undefined {
    const placement = this.#reported.get(id);
    if (placement === undefined) return undefined;
    const { namespace, job, nodeId, evalId } = placement;
    const modifyIndex = this.#unversioned.has(id) ? 0 : placement.modifyIndex;
    const spec = this.#outdated.has(id) ? null : placement.spec;
    return { id: placement.id, namespace, job, nodeId, modifyIndex, evalId, spec };
  }

  nodesWithStopping(): string[] {
    return [...this.#stopping.values()];
  }

  get wanted(): Pick<LargeMap<Readonly<WantedVersion>>, "has" | "get" | "keys"> {
    return this.#wanted;
  }

  /** The allocations of one job that we hold or want. */
  ofJob(namespace: string, job: string): string[] {
    const wanted = [...this.#wanted.values()].filter((each) => each.namespace === namespace && each.job === job);
    return [...this.#heldByJob.get(jobKey({ namespace, job })), ...wanted.map(({ id }) => id)];
  }

  isNews(id: string, modifyIndex: number, held = this.held(id)): boolean {
    if (held !== undefined) return modifyIndex > held.modifyIndex - (held.spec === null ? 1 : 0);
    return this.#wanted.has(id) || modifyIndex > (this.#ended.get(id) ?? this.#floor);
  }

  /** Notes a placement that the last writer reported. Unless `isCurrent`, its job was read by other rules. */
  adopt(placement: Placement, isCurrent: boolean): void {
    this.#heldByJob.add(jobKey(placement), placement.id);
    if (!isCurrent) this.#outdated.add(placement.id);
    this.#note(placement);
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
    if (!this.holds(id)) this.#heldByJob.add(jobKey(placement), id);
    this.#forgetMarks(id);
    this.#note(placement);
    this.#ended.delete(id);
    this.#sink.placed(placement, modifiedAtMs);
    if (modifyIndex >= (this.#wanted.get(id)?.modifyIndex ?? Number.POSITIVE_INFINITY)) this.#settle(id);
  }

  /** The allocation was dead or gone at this index of the allocations table. */
  end(id: string, nomadIndex: number): void {
    if (nomadIndex < this.#newest(id)) return;
    this.#highest = Math.max(this.#highest, nomadIndex);
    this.#ended.set(id, nomadIndex);
    const held = this.held(id);
    if (held !== undefined) {
      this.#forgetMarks(id);
      this.#heldByJob.delete(jobKey(held), id);
      this.#sink.ended(id);
    }
    this.#settle(id);
  }

  /** Takes in a live row of the list at `listIndex`, and returns whether its allocation is wanted because of it. */
  compare(stub: Stub, listIndex: number, held = this.held(stub.ID)): boolean {
    const { ID, ModifyIndex, JobVersion } = stub;
    if (this.#newest(ID, held) > listIndex) return false;
    if (held !== undefined) {
      // Nomad's state was restored.
      if (ModifyIndex < held.modifyIndex) this.#unversioned.add(held.id);
      // Nomad can give an allocation a newer job without a new evaluation, as when its node disconnects.
      if (JobVersion !== null && JobVersion !== held.spec?.jobVersion) this.#outdated.add(held.id);
      const isDoubted = this.#unversioned.has(ID) || this.#outdated.has(ID);
      if (!isDoubted && ModifyIndex === held.modifyIndex) return false;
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
    for (const id of this.heldIds()) if ((this.held(id)?.modifyIndex ?? 0) <= highest) this.#unversioned.add(id);
    for (const wanted of this.#wanted.values()) Object.assign(wanted, { modifyIndex: 0, streamed: null });
    this.#ended.clear();
    this.#floor = 0;
    this.#highest = 0;
  }

  /** The index of the latest thing that we know about an allocation. */
  #newest(id: string, held = this.held(id)): number {
    const reported = held?.modifyIndex ?? this.#ended.get(id) ?? 0;
    return Math.max(reported, this.#wanted.get(id)?.modifyIndex ?? 0);
  }

  #note({ id, nodeId, modifyIndex, state }: Placement): void {
    this.#highest = Math.max(this.#highest, modifyIndex);
    if (state === "stopping") this.#stopping.set(id, nodeId);
  }

  #forgetMarks(id: string): void {
    for (const marks of [this.#outdated, this.#unversioned, this.#stopping]) marks.delete(id);
  }

  #settle(id: string): void {
    if (this.#wanted.delete(id)) this.#sink.settled(id);
  }
}

function jobKey({ namespace, job }: Pick<Placement, "namespace" | "job">): string {
  return `${namespace}/${job}`;
}
