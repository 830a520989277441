import type { Evidence } from "../evidence/evidence.ts";
import { specWeight } from "../evidence/limits.ts";
import type { PackedEvidence } from "../evidence/packed.ts";
import type { TimedGap } from "../history/gaps.ts";
import type { HistoryStore, HistoryWrite } from "../history/store.ts";
import type { Message } from "../model/message.ts";
import type { Allocation } from "../model/record.ts";
import type { SourceStatus } from "../model/status.ts";
import { recordWeight } from "../model/weight.ts";
import type { LargeMap } from "../util/large-map.ts";
import type { TableChange, Tables } from "./tables.ts";

/** An allocation as it is to be stored. Undefined keeps what is there, and null deletes it. */
export interface AllocationRow {
  id: string;
  record?: Allocation | null;
  evidence: Evidence | null;
  /** The ledger's own copy of the evidence, for whoever holds on to it. */
  packed?: PackedEvidence | null;
}

/** See model/weight.ts. The evidence repeats what the record has. */
export function rowWeight({ record, evidence }: AllocationRow): number {
  return (record ? recordWeight(record) : 1) + (evidence ? specWeight(evidence.placement.spec) : 0);
}

/** One atomic step from the feed as it is now. */
export interface Commit {
  message: Message;
  /** False when it only renews the lease, or stores what no subscriber is told of. */
  publish: boolean;
  /** The time by which the log and the history are trimmed. */
  trimAtMs: number;
  /** The message is stale only for the allocations that the stored sources list as unread. */
  onlyUnread?: boolean;
  rows?: AllocationRow[];
  tables?: TableChange[];
  history?: HistoryWrite;
  sources?: SourceStatus[];
  gaps?: readonly TimedGap[];
}

/** A new snapshot, which takes the place of the old one and of the log. */
export interface Rebuild {
  /** The reset. */
  message: Message;
  /** How many allocations have been staged, and not deleted again. */
  count: number;
  tables: Tables;
  sources: SourceStatus[];
}

/** What the last writer left, and so where a term as the writer starts from. */
export interface Inheritance {
  /** The feed in memory is the stored one, and nothing of it is missing. Otherwise it must be rebuilt. */
  intact: boolean;
  /** The stored index, or 0. */
  index: number;
  /** By allocation. One whose stored evidence cannot be read is left out. */
  evidence: LargeMap<PackedEvidence>;
  /** Evidence that has no stored record to go with it. It counts only once Nomad has shown its allocation again. */
  remembered?: ReadonlyMap<string, PackedEvidence>;
  tables: Tables;
  gaps: readonly TimedGap[];
  /** When it last wrote, by its own clock. */
  writtenAtMs: number | null;
}

/** The store failed or refused. It may or may not have made the write, and trying again can work. */
export class StoreError extends Error {}

/** Some of the feed's keys were deleted or evicted. */
export class DamagedError extends StoreError {}

/** Where the feed is kept and its writer chosen: this process's memory, or a Redis that replicas share. */
export interface Store {
  /** Null when it is switched off. */
  readonly history: HistoryStore | null;
  /** Why the history would not outlive this process. */
  readonly historyProblem?: string | null;
  /** Gives the first attempt to connect a chance to end. */
  opened(signal: AbortSignal): Promise<void>;
  /** Keeps the feed level with what another replica writes, until the signal aborts. */
  follow(signal: AbortSignal): Promise<void>;
  /** Takes or renews the lease. False if another replica has it, unless it is to be seized. */
  takeLease(region: string, how?: "seize"): Promise<boolean>;
  releaseLease(): Promise<void>;
  /** The newest stored index; null when there is no snapshot. */
  latest(): Promise<number | null>;

  // These are for the holder of the lease, and each renews it.

  inherit(): Promise<Inheritance>;
  /** Resolves with the reason why the history's part was left out, or with null. */
  commit(commit: Commit): Promise<string | null>;
  /** Adds to the snapshot that `rebuild` will put in place. A later row replaces an earlier one. */
  stage(rows: AllocationRow[], first: boolean): Promise<void>;
  rebuild(rebuild: Rebuild): Promise<void>;

  close(): Promise<void> | void;
}
