import type { Logger } from "pino";
import type { Message } from "../model/message.ts";
import type { Allocation } from "../model/record.ts";
import type { Records } from "../model/records.ts";
import { describeError } from "../util/errors.ts";
import { type ClosedGap, causeOf, type Look } from "./gaps.ts";
import { PolicyRecorder, type PolicyTables } from "./policy-recorder.ts";
import { type HistoryStore, type HistoryWrite, type Holdings, heldText, type Progress } from "./store.ts";

/** How many allocations one commit compares with the history. It is few, because a change waits for that commit. */
const PAGE_ALLOCATIONS = 100;
const RETRY_MS = 5_000;

interface PublishedRecords extends PolicyTables {
  readonly index: number | null;
  readonly records: Pick<Records, "get" | "values">;
}

/**
 * Gives each of the writer's commits its part of the history. Where the history has missed commits (a reset, or a
 * writer that kept none), it compares the open holdings with the records, a page a commit, and that time is a gap.
 * A history that cannot be written never stops the feed.
 */
export class Recorder {
  readonly #store: HistoryStore;
  readonly #feed: PublishedRecords;
  readonly #log: Logger;
  /** Set while nothing is recorded: when to read again where the stored history stands. */
  #resumeAt: number | null = 0;
  #failing = false;
  #continues = false;
  /** The allocations that are still to be compared; null when the history is level with the feed. */
  #uncompared: AsyncGenerator<string[]> | null = null;
  #page: string[] = [];
  /** Whether the commit that is under way has the page. */
  #comparing = false;
  /** Since when the history has missed what the writer saw; null while it keeps up. */
  #behindSinceMs: number | null = 0;
  #look: Look | null = null;
  /** The closed gaps that are yet to be written. */
  #gaps: ClosedGap[] = [];
  #policies: PolicyRecorder | undefined;

  constructor(store: HistoryStore, feed: PublishedRecords, log: Logger) {
    this.#store = store;
    this.#feed = feed;
    this.#log = log;
  }

  /** Whether it has something to write that should not wait for the next change. */
  get due(): boolean {
    return this.#resumeAt === null && (this.#uncompared !== null || this.#gaps.length > 0 || !!this.#policies?.due);
  }

  /** After a failed commit or a new snapshot, what we believe about the stored history no longer holds. */
  restart(): void {
    this.#resumeAt = 0;
  }

  /** Does the reading that the next commits need. */
  async prepare(): Promise<void> {
    try {
      if (this.#resumeAt !== null && performance.now() >= this.#resumeAt) await this.#resume();
      if (this.#resumeAt !== null || this.#uncompared === null || this.#page.length > 0) return;
      const { done, value } = await this.#uncompared.next();
      if (done) this.#uncompared = null;
      else this.#page = value;
    } catch (error) {
      this.written(describeError(error));
    }
  }

  /** Takes a copy of the writer's gaps. Those that close while nothing is recorded lie within the history's own. */
  note(look: Look): void {
    this.#look = look;
    if (this.#resumeAt !== null) return;
    this.#gaps.push(...look.closed);
    const [sinceMs, nowMs] = [this.#behindSinceMs, look.atMs];
    if (sinceMs === null || this.#uncompared !== null) return;
    const reason = nowMs < sinceMs ? "clock" : "stale";
    this.#gaps.push({ fromMs: Math.min(sinceMs, nowMs), toMs: Math.max(sinceMs, nowMs), reason });
    this.#behindSinceMs = null;
  }

  /** The history's part in the commit of this message, which the feed has yet to apply. */
  write({ index, time, events }: Message, trimAtMs: number): HistoryWrite | undefined {
    if (this.#resumeAt !== null) return undefined;
    // A change is not held up by a page, which goes with the next quiet commit.
    this.#comparing = events.length === 0;
    const compared = (this.#comparing ? this.#page : []).map((id) =>
      holdingsOf(id, this.#feed.records.get(id) ?? null),
    );
    const changed = events.filter(({ before, after }) => allHeld(before) !== allHeld(after));
    const timeMs = Date.parse(time);
    return {
      timeMs,
      changes: [...compared, ...changed.map(({ id, after }) => holdingsOf(id, after))],
      gaps: this.#gaps,
      policies: this.#policies?.write(timeMs, trimAtMs - this.#store.keepsMs),
      progress: { index: this.#uncompared ? null : index, ...this.#watched(timeMs) },
      continues: this.#continues,
    };
  }

  /** The commit has been made. With a `problem`, it was made without the history's part. */
  written(problem: string | null): void {
    if (problem === null && this.#failing) this.#log.info("recording history again");
    if (problem !== null && !this.#failing) {
      this.#log.warn({ error: problem }, "history is not being recorded: the feed goes on, and this time is a gap");
    }
    this.#failing = problem !== null;
    if (this.#failing) this.#resumeAt = performance.now() + RETRY_MS;
    if (this.#comparing) this.#page = [];
    this.#gaps = [];
    this.#continues = true;
  }

  #watched(nowMs: number): Omit<Progress, "index"> {
    if (this.#behindSinceMs !== null || this.#look === null) {
      const notedAtMs = this.#behindSinceMs ?? 0;
      return { watchedAtMs: Math.min(notedAtMs, nowMs), reason: "stale", notedAtMs };
    }
    const { atMs, open } = this.#look;
    return { watchedAtMs: open?.fromMs ?? atMs, ...(open ? causeOf(open) : { reason: null }), notedAtMs: atMs };
  }

  async #resume(): Promise<void> {
    const progress = (await this.#store.state())?.progress;
    this.#policies = await PolicyRecorder.resume(this.#store.policies, this.#feed);
    this.#continues = progress !== undefined;
    this.#uncompared = progress?.index === this.#feed.index ? null : this.#everyHolder();
    this.#page = [];
    // The gap that was open ends at the last look, and from there on nobody was watching.
    this.#gaps = progress?.reason
      ? [
          {
            fromMs: progress.watchedAtMs,
            toMs: progress.notedAtMs,
            ...causeOf({ ...progress, reason: progress.reason }),
          },
        ]
      : [];
    this.#behindSinceMs = progress?.notedAtMs ?? 0;
    this.#resumeAt = null;
  }

  /** Those that hold something in the history alone, and then those that hold something in the feed. */
  async *#everyHolder(): AsyncGenerator<string[]> {
    const { records } = this.#feed;
    for await (const ids of this.#store.holders()) yield ids.filter((id) => !records.get(id)?.addresses.length);
    let page: string[] = [];
    for (const { id, addresses } of records.values()) {
      if (addresses.length === 0 || page.push(id) < PAGE_ALLOCATIONS) continue;
      yield page;
      page = [];
    }
    yield page;
  }
}

function holdingsOf(id: string, record: Allocation | null): Holdings {
  if (record === null || record.addresses.length === 0) return { id, allocation: null, held: [] };
  const { name, namespace, job, parentJob, group, node, addresses } = record;
  return { id, allocation: { id, name, namespace, job, parentJob, group, node }, held: addresses };
}

function allHeld(record: Allocation | null): string {
  return record?.addresses.map(heldText).join() ?? "";
}
