import { setImmediate } from "node:timers/promises";
import { DamagedError, type Inheritance, StoreError } from "../feed/store.ts";
import {
  WRITER_TABLE,
  type WriterSettings,
  whileChanging,
  writerSettingsIn,
  writerTable,
} from "../feed/writer-settings.ts";
import { type Doubt, doubtOf, Gaps, nomadIsAway } from "../history/gaps.ts";
import { aheadOfBackground } from "../loop/background.ts";
import { pause } from "../loop/pause.ts";
import { Retries } from "../loop/retries.ts";
import { HEARTBEAT_MS } from "../model/message.ts";
import { type Freshness, staleness } from "../model/status.ts";
import { SnapshotWriter, type Term } from "./snapshot.ts";
import type { Watcher } from "./watcher.ts";

/** The lease is renewed, and the feed's freshness set, at least this often. */
const TICK_MS = 1_000;
/** Until the first snapshot, every allocation that is read wakes the loop, which has nothing to publish yet. */
const REST_MS = 10;
/** With no stored evidence to stand in for them, how long Consul and the agents get to answer once Nomad has. */
const OTHER_SOURCES_MS = 10_000;
/** We are not publishing what the sources say, however well they are. */
const NOT_WRITING: Doubt = { reason: "stale" };

/** What the publisher needs of the watcher. */
type Watched = Pick<Watcher, "ledger" | "listed" | "awaited" | "statuses" | "settings" | "outdated" | "oldestChangeMs">;

/** The writer's loop. It decides when to publish, rebuild and announce, and starts again after a failed write. */
export class Publisher {
  readonly #term: Term;
  readonly #watcher: Watched;
  readonly #snapshot: SnapshotWriter;
  readonly #gaps: Gaps;
  readonly #lastSettings: WriterSettings | null;
  #listedAt: number | null = null;
  #heartbeatAt = 0;
  /** The feed is to have only what our settings and the last writer's have in common. */
  #narrowed = false;

  constructor(term: Term, watcher: Watched, inheritance: Inheritance) {
    this.#term = term;
    this.#watcher = watcher;
    this.#snapshot = new SnapshotWriter(term, watcher.ledger, inheritance);
    this.#gaps = new Gaps(inheritance.gaps, inheritance.writtenAtMs ?? term.clock.now());
    this.#lastSettings = writerSettingsIn(inheritance.tables);
  }

  /** Publishes until the signal aborts or another replica takes over. */
  async run(signal: AbortSignal): Promise<void> {
    await this.#snapshot.findHeld();
    this.#narrowed = this.#hasOutdatedRecords();
    const { settings, ledger } = this.#watcher;
    ledger.setTable(WRITER_TABLE, writerTable(this.#narrowed ? whileChanging(this.#lastSettings, settings) : settings));

    const { recorder, log } = this.#term;
    const retries = new Retries(500);
    while (!signal.aborted) {
      try {
        if (retries.failing && !(await this.#snapshot.recover())) return;
        if (retries.failing) this.#heartbeatAt = 0;
        await this.#step();
        // While a rebuild waits for the sources, nothing has been written that could show the failure to be over.
        if (retries.failing && !this.#snapshot.mustRebuild) log.info("writing to Redis again");
        retries.succeeded();
        if (this.#snapshot.mustRebuild) await pause(REST_MS, signal);
        if (recorder?.due && !this.#snapshot.mustRebuild) await setImmediate();
        else await this.#watcher.ledger.changed.wait(signal, this.#idleMs());
      } catch (error) {
        if (!(error instanceof StoreError)) throw error;
        if (!retries.failing) {
          log.warn({ error: error.message }, "a write to Redis failed: answers are stale until one works");
        }
        retries.failed();
        this.#failed(error);
        await pause(retries.waitMs, signal);
      }
    }
    // Subscribers hear at once that nobody is watching. If this fails, the silence tells them.
    if (retries.failing || this.#snapshot.mustRebuild) return;
    this.#look(NOT_WRITING);
    await this.#snapshot.announce({ ...this.#freshness(), stale: true }, this.#gaps.list).catch(() => {});
  }

  async #step(): Promise<void> {
    const { feed, clock, recorder } = this.#term;
    const snapshot = this.#snapshot;
    // Taken first: the changes that are published next must be all that this freshness speaks for.
    const freshness = this.#freshness();
    const doubt = doubtOf(freshness, clock.jumped, clock.now(), (id) => this.#watcher.ledger.nodeName(id));
    if (snapshot.mustRebuild) this.#look(NOT_WRITING);

    if (snapshot.mustRebuild && this.#sourcesHaveSpoken()) {
      if (!this.#watcher.outdated) this.#widen();
      await snapshot.rebuild(freshness);
      this.#watcher.oldestChangeMs = null;
      // The new snapshot has no list of gaps yet.
      this.#heartbeatAt = 0;
    }
    if (snapshot.mustRebuild) {
      await snapshot.keepLease();
      feed.setFreshness({ ...freshness, stale: true }, this.#gaps.list);
      return;
    }

    await recorder?.prepare();
    if (this.#listedAt !== null) await this.#publishChanges(freshness);
    this.#look(doubt);
    const news = staleness(freshness) !== staleness(snapshot.announced) || this.#gaps.unannounced;
    if (news || performance.now() >= this.#heartbeatAt) {
      await snapshot.announce(freshness, this.#gaps.list);
      this.#gaps.unannounced = false;
      this.#heartbeatAt = performance.now() + HEARTBEAT_MS;
    } else await (recorder?.due ? snapshot.commitQuietly() : snapshot.keepLease());
    feed.setFreshness(freshness, this.#gaps.list);
  }

  async #publishChanges(freshness: Freshness): Promise<void> {
    const { oldestChangeMs } = this.#watcher;
    this.#watcher.oldestChangeMs = null;
    // A record without evidence would lose what only Consul or an agent knows, or go if Nomad cannot show it now.
    if (this.#snapshot.held.size > 0 && !freshness.stale && this.#sourcesHaveSpoken()) {
      const unread = new Set(freshness.sources.flatMap(({ unread = [] }) => unread.map(({ id }) => id)));
      for (const id of this.#snapshot.held) if (!unread.has(id)) this.#snapshot.release(id);
    }
    // Taken first: an allocation that is read meanwhile may miss these batches.
    const mayWiden = this.#narrowed && !this.#hasOutdatedRecords();
    const publish = (): Promise<void> => this.#snapshot.publishChanges(freshness);
    await (this.#watcher.ledger.settled ? publish() : aheadOfBackground(publish));
    if (mayWiden) {
      this.#widen();
      await this.#snapshot.publishTables(freshness);
    }
    if (oldestChangeMs !== null) this.#term.meter.lag(Math.max(0, this.#term.clock.now() - oldestChangeMs) / 1000);
  }

  #hasOutdatedRecords(): boolean {
    return this.#watcher.outdated || this.#snapshot.held.size > 0;
  }

  #widen(): void {
    this.#narrowed = false;
    this.#watcher.ledger.setTable(WRITER_TABLE, writerTable(this.#watcher.settings));
  }

  #failed(error: StoreError): void {
    const { feed } = this.#term;
    const problem = error.message;
    if (error instanceof DamagedError) this.#snapshot.mustRebuild = true;
    this.#look(NOT_WRITING);
    feed.setFreshness({ stale: true, problem, sources: this.#watcher.statuses() }, this.#gaps.list);
  }

  #freshness(): Freshness {
    const { listed } = this.#watcher;
    if (listed) this.#listedAt ??= performance.now();
    const sources = this.#watcher.statuses();
    const stale = !listed || sources.some(nomadIsAway);
    return { stale, problem: null, sources };
  }

  #look(doubt: Doubt | null): void {
    const look = this.#gaps.look(doubt, this.#term.clock.now());
    this.#term.recorder?.note(look);
  }

  #sourcesHaveSpoken(): boolean {
    if (this.#listedAt === null) return false;
    return !this.#watcher.awaited || performance.now() - this.#listedAt > OTHER_SOURCES_MS;
  }

  #idleMs(): number {
    return this.#snapshot.mustRebuild ? TICK_MS : Math.min(TICK_MS, this.#heartbeatAt - performance.now());
  }
}
