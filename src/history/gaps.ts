import { isDeepStrictEqual } from "node:util";
import type { Gap } from "../model/holding.ts";
import type { Freshness, SourceStatus, Unread } from "../model/status.ts";

// When we could have missed something. A failure that leaves no net change leaves no batch, so the log cannot tell.
// The feed keeps the recent gaps, for answers from the log, and the history keeps a copy for as long as its holdings.

/** Why something could be missed, and on which nodes if not on all. */
export type Cause = Pick<Gap, "reason" | "nodes">;

export interface TimedGap extends Cause {
  fromMs: number;
  /** Null while it lasts. */
  toMs: number | null;
}

export interface ClosedGap extends TimedGap {
  toMs: number;
}

/** Why something could be missed just now, and since when: a failure is noticed only some time after it begins. */
export interface Doubt extends Cause {
  sinceMs?: number;
}

/** What the writer found when it last looked at its sources. */
export interface Look {
  atMs: number;
  /** The gaps that this look has ended. */
  closed: ClosedGap[];
  open: TimedGap | null;
}

/** A writer looks every second. One that has not for this long was frozen, or is gone. */
export const SILENT_MS = 6_000;
/** The longest that a frozen agent or Consul goes unnoticed. */
const NOTICED_MS = 30_000;
/** Every standby reads the list each second. Beyond this many gaps of one reason, the oldest two count as one. */
const MOST_GAPS = 100;
/** For the same reason, a gap that would name more nodes than this is one of the whole cluster. */
const MOST_NODES = 20;

/** Null if nothing can be missed while the sources are in this state. */
export function doubtOf(
  { stale, sources }: Freshness,
  clockJumped: boolean,
  nowMs: number,
  nodeName: (id: string) => string,
): Doubt | null {
  if (stale) {
    const answeredAt = sources.find(nomadIsAway)?.answeredAt;
    return { reason: "stale", sinceMs: answeredAt ? Date.parse(answeredAt) : nowMs };
  }
  if (clockJumped) return { reason: "clock" };
  // Checks say nothing of who holds an address.
  const unwell = sources.filter(({ name, state }) => name !== "checks" && state !== "ok");
  if (unwell.length === 0) return null;
  const ids = [...new Set(unwell.flatMap(({ nodes }) => nodes ?? []))];
  const anywhere = unwell.some(({ nodes, unread }) => !nodes?.length || unread?.some(({ nodeId }) => nodeId === null));
  return {
    reason: "partial",
    ...(unwell.some(({ state }) => state === "failing") && { sinceMs: nowMs - NOTICED_MS }),
    ...(!anywhere && ids.length <= MOST_NODES && { nodes: ids.sort().map((id) => ({ id, name: nodeName(id) })) }),
  };
}

/** A gap's or a doubt's cause alone, with no field that is undefined. */
export function causeOf({ reason, nodes }: Cause): Cause {
  return nodes === undefined ? { reason } : { reason, nodes };
}

function sameCause(a: Cause | null, b: Cause | null): boolean {
  return a?.reason === b?.reason && isDeepStrictEqual(a?.nodes, b?.nodes);
}

/** Whether a gap could hide an allocation that a selection would have. */
export function mayHide({ nodes }: Cause, mayMatch: (unknown: Unread) => boolean): boolean {
  const unknown = { id: "", namespace: null, job: null, group: null };
  return nodes?.some(({ id, name }) => mayMatch({ ...unknown, nodeId: id, nodeName: name })) ?? true;
}

/** As opposed to failing for some allocations or nodes alone. */
export function nomadIsAway({ name, state, nodes }: SourceStatus): boolean {
  return name === "nomad" && state !== "ok" && nodes === null;
}

/** Whether a gap has part of this time, both ends included. Like a holding, it includes its start and not its end. */
export function touches({ fromMs, toMs }: TimedGap, startMs: number, endMs = startMs): boolean {
  return fromMs <= endMs && (toMs === null || toMs > Math.max(fromMs, startMs));
}

/** The gaps of one term as the writer, after those of the terms before. */
export class Gaps {
  /** The list has changed since standbys were told. */
  unannounced = true;
  #closed: ClosedGap[] = [];
  #open: TimedGap | null;
  #lookedAtMs: number;

  /** `writtenAtMs` is when the last writer last wrote. Nobody has been watching since. */
  constructor(inherited: readonly TimedGap[], writtenAtMs: number) {
    for (const gap of inherited) this.#keep({ ...gap, toMs: gap.toMs ?? writtenAtMs });
    this.#open = { fromMs: writtenAtMs, toMs: null, reason: "stale" };
    this.#lookedAtMs = writtenAtMs;
  }

  get list(): readonly TimedGap[] {
    return this.#open === null ? this.#closed : [...this.#closed, this.#open];
  }

  /** Without a doubt, all that is known must have been committed. */
  look(doubt: Doubt | null, nowMs: number): Look {
    const lastMs = this.#lookedAtMs;
    const open = this.#open;
    const closed: ClosedGap[] = [];
    this.#lookedAtMs = nowMs;
    // If the clock was set back, the times in between come round twice, and which is meant cannot be told.
    if (nowMs < lastMs) closed.push({ fromMs: nowMs, toMs: lastMs, reason: "clock" });
    // This process was frozen. A gap that is open as `partial` would say too little about that time.
    if (nowMs - lastMs > SILENT_MS && (open === null || open.reason === "partial")) {
      closed.push({ fromMs: lastMs, toMs: nowMs, reason: "stale" });
    }
    if (!sameCause(open, doubt)) {
      if (open !== null) closed.push({ ...open, fromMs: Math.min(open.fromMs, nowMs), toMs: nowMs });
      // A gap begins at the last look that did not find it, if not before.
      this.#open = doubt && {
        fromMs: Math.min(lastMs, nowMs, doubt.sinceMs ?? nowMs),
        toMs: null,
        ...causeOf(doubt),
      };
    } else if (open !== null && nowMs < open.fromMs) this.#open = { ...open, fromMs: nowMs };
    for (const gap of closed) this.#keep(gap);
    this.unannounced ||= closed.length > 0 || this.#open !== open;
    return { atMs: nowMs, closed, open: this.#open };
  }

  #keep(gap: ClosedGap): void {
    const alike = this.#closed.filter(({ reason }) => reason === gap.reason);
    const last = alike.at(-1);
    // A retry that fails carries on the gap that it seemed to end.
    const goesOn = last !== undefined && sameCause(last, gap) && last.toMs >= gap.fromMs && last.fromMs <= gap.toMs;
    if (goesOn) alike.splice(-1, 1, span(last, gap));
    else alike.push(gap);
    const [oldest, next] = alike;
    if (oldest && next && alike.length > MOST_GAPS) alike.splice(0, 2, span(oldest, next));
    this.#closed = [...this.#closed.filter(({ reason }) => reason !== gap.reason), ...alike];
  }
}

function span(a: ClosedGap, b: ClosedGap): ClosedGap {
  const cause = sameCause(a, b) ? causeOf(a) : { reason: a.reason };
  return { fromMs: Math.min(a.fromMs, b.fromMs), toMs: Math.max(a.toMs, b.toMs), ...cause };
}
