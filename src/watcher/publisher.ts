import { setImmediate } from "node:timers/promises";
import { Outages } from "../feed/outages.ts";
import { DamagedError, type Inheritance, StoreError } from "../feed/store.ts";
import { pause } from "../loop/pause.ts";
import { Retries } from "../loop/retries.ts";
import type { Gap } from "../model/holding.ts";
import { HEARTBEAT_MS } from "../model/message.ts";
import { type Freshness, feedIsStale, type SourceStatus, staleness } from "../model/status.ts";
import { SnapshotWriter, type Term } from "./snapshot.ts";
import type { Watcher } from "./watcher.ts";

/** The lease is renewed, and the feed's freshness set, at least this often. */
const TICK_MS = 1_000;
/** With no stored evidence to stand in for them, how long Consul and the agents get to answer once Nomad has. */
const OTHER_SOURCES_MS = 10_000;
/** The longest that a frozen agent or Consul goes unnoticed. */
const NOTICED_MS = 30_000;

/** What the publisher needs of the watcher. */
type Watched = Pick<Watcher, "ledger" | "listed" | "awaited" | "statuses" | "oldestChangeMs">;

/** The writer's loop. It decides when to publish, rebuild and announce, and starts again after a failed write. */
export class Publisher {
  readonly #term: Term;
  readonly #watcher: Watched;
  readonly #snapshot: SnapshotWriter;
  readonly #outages: Outages;
  #listedAt: number | null = null;
  #heartbeatAt = 0;

  constructor(term: Term, watcher: Watched, inheritance: Inheritance) {
    this.#term = term;
    this.#watcher = watcher;
    this.#snapshot = new SnapshotWriter(term, watcher.ledger, inheritance);
    this.#outages = new Outages(inheritance.outages, inheritance.writtenAtMs ?? term.clock.now());
  }

  /** Publishes until the signal aborts or another replica takes over. */
  async run(signal: AbortSignal): Promise<void> {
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
    recorder?.note("stale", this.#term.clock.now());
    await this.#snapshot.announce({ ...this.#freshness(), stale: true }, this.#outages.list).catch(() => {});
  }

  async #step(): Promise<void> {
    const { feed, clock, recorder } = this.#term;
    const snapshot = this.#snapshot;
    // Taken first: the changes that are published next must be all that this freshness speaks for.
    const freshness = this.#freshness();
    const doubt = this.#doubt(freshness);
    const outage = feedIsStale(freshness) || clock.jumped;
    this.#outages.note(outage || snapshot.mustRebuild, clock.now());

    if (snapshot.mustRebuild && this.#sourcesHaveSpoken()) {
      await snapshot.rebuild(freshness);
      this.#watcher.oldestChangeMs = null;
      this.#outages.note(outage, clock.now());
      // The new snapshot has no list of outages yet.
      this.#heartbeatAt = 0;
    }
    if (snapshot.mustRebuild) {
      await snapshot.keepLease();
      feed.setFreshness({ ...freshness, stale: true }, this.#outages.list);
      return;
    }

    await recorder?.prepare();
    if (this.#listedAt !== null) await this.#publishChanges(freshness);
    const nowMs = clock.now();
    recorder?.note(doubt, nowMs, failingSinceMs(freshness, nowMs));
    const news = staleness(freshness) !== staleness(snapshot.announced) || this.#outages.unannounced;
    if (news || performance.now() >= this.#heartbeatAt) {
      await snapshot.announce(freshness, this.#outages.list);
      this.#outages.unannounced = false;
      this.#heartbeatAt = performance.now() + HEARTBEAT_MS;
    } else await (recorder?.due ? snapshot.commitQuietly() : snapshot.keepLease());
    feed.setFreshness(freshness, this.#outages.list);
  }

  async #publishChanges(freshness: Freshness): Promise<void> {
    const { oldestChangeMs } = this.#watcher;
    this.#watcher.oldestChangeMs = null;
    // A record without evidence would lose what only Consul or an agent knows, or go if Nomad cannot show it now.
    if (this.#snapshot.held.size > 0 && !freshness.stale && this.#sourcesHaveSpoken()) {
      const unread = new Set(freshness.sources.flatMap(({ unread = [] }) => unread.map(({ id }) => id)));
      for (const id of this.#snapshot.held) if (!unread.has(id)) this.#snapshot.release(id);
    }
    await this.#snapshot.publishChanges(freshness);
    if (oldestChangeMs !== null) this.#term.meter.lag(Math.max(0, this.#term.clock.now() - oldestChangeMs) / 1000);
  }

  #failed(error: StoreError): void {
    const { feed, clock } = this.#term;
    const problem = error.message;
    if (error instanceof DamagedError) this.#snapshot.mustRebuild = true;
    this.#outages.note(true, clock.now());
    feed.setFreshness({ stale: true, problem, sources: this.#watcher.statuses() }, this.#outages.list);
  }

  #freshness(): Freshness {
    const { listed } = this.#watcher;
    if (listed) this.#listedAt ??= performance.now();
    const sources = this.#watcher.statuses();
    const stale = !listed || sources.some(nomadIsAway);
    return { stale, problem: null, sources };
  }

  /** Why a holding could be missed just now. */
  #doubt({ stale, sources }: Freshness): Gap["reason"] | null {
    if (stale) return "stale";
    if (this.#term.clock.jumped) return "clock";
    return sources.some(hidesAddresses) ? "partial" : null;
  }

  #sourcesHaveSpoken(): boolean {
    if (this.#listedAt === null) return false;
    return !this.#watcher.awaited || performance.now() - this.#listedAt > OTHER_SOURCES_MS;
  }

  #idleMs(): number {
    return this.#snapshot.mustRebuild ? TICK_MS : Math.min(TICK_MS, this.#heartbeatAt - performance.now());
  }
}

/** As opposed to failing for some allocations or nodes alone. */
function nomadIsAway({ name, state, nodes }: SourceStatus): boolean {
  return name === "nomad" && state !== "ok" && nodes === null;
}

/** When a failure that has just been noticed may have begun. A frozen source looks like a quiet one for some seconds. */
function failingSinceMs({ sources }: Freshness, nowMs: number): number {
  const answeredAt = sources.find(nomadIsAway)?.answeredAt;
  if (answeredAt) return Date.parse(answeredAt);
  return sources.some((source) => hidesAddresses(source) && source.state === "failing") ? nowMs - NOTICED_MS : nowMs;
}

function hidesAddresses({ name, state }: SourceStatus): boolean {
  return state !== "ok" && ["nomad", "consul", "agents"].includes(name);
}
