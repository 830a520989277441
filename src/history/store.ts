import { z } from "zod";
import { type Gap, gapNodesSchema, gapReasonSchema, type Holding } from "../model/holding.ts";
import type { ClosedGap } from "./gaps.ts";
import type { VersionStore, VersionsWrite } from "./policy-versions.ts";

// What the history asks of the place where it is kept, which is memory or Redis.

export interface HistoryLimits {
  /** How long a holding is kept after its end. */
  ms: number;
  /** How many ended holdings and gaps are kept. Past that, those that ended first are forgotten. */
  holdings: number;
}

export type HeldAddress = Pick<Holding, "ip" | "scope" | "conflict">;

/** A holding as it is kept. */
export interface StoredHolding extends HeldAddress {
  allocation: Holding["allocation"];
  fromMs: number;
  toMs: number | null;
  /** Tells apart the holdings that begin in one millisecond. */
  serial: number;
}

/** How far the writer has brought the history. */
export interface Progress {
  /** The feed's index whose records hold exactly the open holdings; null while they are being compared. */
  index: number | null;
  /** Up to this time, all that is not in a closed gap is recorded. */
  watchedAtMs: number;
  /** Why we are in a gap since then; null if we are not. */
  reason: Gap["reason"] | null;
  /** The nodes of that gap, if it is not of all. */
  nodes?: Gap["nodes"];
  /** When the writer last looked. After that, nobody was watching at all. */
  notedAtMs: number;
}

export interface HistoryState {
  /** Holdings that ended before this are unknown. */
  sinceMs: number;
  progress: Progress;
}

/** A later release may know more reasons. */
const reasonShape = z.string().pipe(gapReasonSchema.catch("stale"));
const nodes = gapNodesSchema.optional();
export const closedGapShape = z.object({ fromMs: z.int(), toMs: z.int(), reason: reasonShape, nodes });
export const progressShape = z.object({
  index: z.int().nullable(),
  watchedAtMs: z.int(),
  reason: reasonShape.nullable(),
  nodes,
  notedAtMs: z.int(),
});

/** All that one allocation holds now. Its other holdings end, and those that are open already go on. */
export interface Holdings {
  id: string;
  /** Null when it holds nothing. */
  allocation: Holding["allocation"] | null;
  held: HeldAddress[];
}

/** The history's part in one commit. Making it twice changes nothing more. */
export interface HistoryWrite {
  timeMs: number;
  changes: Holdings[];
  gaps: ClosedGap[];
  policies?: VersionsWrite | undefined;
  progress: Progress;
  /** There must be a history already. If there is none, it has been deleted, and the write is refused. */
  continues: boolean;
}

export interface Search {
  /** Holdings that touch this time, both ends included. */
  fromMs: number;
  toMs: number;
  /** Of each of these lists that is given, every match has one. They spare the store a scan. */
  ips: readonly string[] | undefined;
  allocations: readonly string[] | undefined;
  /** A job's ID, or its parent's. */
  jobs: readonly string[] | undefined;
  /** A node's ID or name. */
  nodes: readonly string[] | undefined;
  matches(entry: StoredHolding): boolean;
  newestFirst: boolean;
  /** Only holdings beyond this position. */
  after: string | null;
  /** Awaited before each few milliseconds of work, so that many searches together do not hold up the writer. */
  turn(): Promise<void>;
}

export interface HistoryStore {
  /** See `HistoryLimits.ms`. */
  readonly keepsMs: number;
  /** The log of policies. */
  readonly policies: VersionStore;
  /** Null when nothing has been recorded. */
  state(): Promise<HistoryState | null>;
  /** The IDs of the allocations with an open holding, a page at a time. */
  holders(): AsyncIterable<string[]>;
  /** Some matches in order, from a bounded piece of work, and the position to go on from if there may be more. */
  search(search: Search): Promise<{ entries: StoredHolding[]; next: string | null }>;
  /** The first closed gaps that end at this time or later. */
  gaps(fromMs: number, most: number): Promise<ClosedGap[]>;
}

/** Orders holdings by their start, as text. It does not change when a holding ends, so paging skips and repeats none. */
export function position({ fromMs, serial }: Pick<StoredHolding, "fromMs" | "serial">): string {
  return timeText(fromMs) + String(serial).padStart(6, "0");
}

/** Times in this form sort as text. */
export function timeText(timeMs: number): string {
  return String(timeMs).padStart(13, "0");
}

export const SERIALS = 1_000_000;
/** The last time that `timeText` can write, in the year 2286. */
export const END_OF_TIME_MS = 10 ** 13 - 1;

/** A holding includes its start and not its end, so at the moment of a handover the address has one holder. */
export function isFound(entry: StoredHolding, { fromMs, toMs, matches }: Search): boolean {
  const endedBefore = entry.toMs !== null && entry.toMs <= fromMs && entry.fromMs < fromMs;
  return entry.fromMs <= toMs && !endedBefore && matches(entry);
}

/** Negative if the search reaches position `a` before `b`. */
export function comparePositions(a: string, b: string, { newestFirst }: Search): number {
  return a === b ? 0 : a < b === newestFirst ? 1 : -1;
}

export function heldText({ ip, scope, conflict }: HeldAddress): string {
  return `${ip} ${scope} ${Number(conflict)}`;
}
