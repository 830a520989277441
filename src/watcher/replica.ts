import type { Feed } from "../feed/feed.ts";
import type { Store } from "../feed/store.ts";
import { Recorder } from "../history/recorder.ts";
import { pause } from "../loop/pause.ts";
import { Retries } from "../loop/retries.ts";
import { together } from "../loop/together.ts";
import { findRegion, NomadApi } from "../sources/nomad/api.ts";
import { anchored } from "../util/anchor.ts";
import { ConfigError, describeError } from "../util/errors.ts";
import { Clock } from "./clock.ts";
import { Lease } from "./lease.ts";
import { Publisher } from "./publisher.ts";
import { untilWriterIsCutOff } from "./relief.ts";
import { Watcher, type WatcherOptions } from "./watcher.ts";

export interface ReplicaOptions extends WatcherOptions {
  feed: Feed;
  store: Store;
  region: string | undefined;
}

/** After a term that failed. It is long enough for a standby, which may do better, to ask for the lease. */
const STAND_ASIDE_MS = 400;

/** One `serve` process: the writer while it holds the lease, and otherwise a reader of what the writer stores. */
export class Replica {
  role: "starting" | "standby" | "writer" = "starting";
  region: string | null = null;
  readonly #options: ReplicaOptions;

  constructor(options: ReplicaOptions) {
    this.#options = options;
  }

  get historyProblem(): string | null {
    return this.#options.store.historyProblem ?? null;
  }

  async run(signal: AbortSignal): Promise<void> {
    const { feed, store, log } = this.#options;
    const standBy = (): void => {
      this.role = "standby";
    };
    let lease: Lease | undefined;
    while (!signal.aborted) {
      // The stored snapshot is served even while Nomad is away.
      await together(signal, [
        (signal) => store.follow(signal),
        async (signal) => {
          await this.#findRegion(signal);
          if (this.region === null) return;
          const ours = lease ?? new Lease(store, this.region);
          lease = ours;
          await together(signal, [
            (signal) => ours.acquire(feed, log, standBy, signal),
            (signal) => this.#relieveWriter(ours.region, signal),
          ]);
        },
      ]);
      if (lease === undefined) return;
      try {
        if (!signal.aborted) await this.#write(lease, signal);
      } catch (error) {
        if (error instanceof ConfigError) throw error;
        log.warn({ error: describeError(error) }, "could not go on as the writer");
      } finally {
        standBy();
        await lease.release();
      }
      await pause(STAND_ASIDE_MS, signal);
    }
  }

  async #findRegion(signal: AbortSignal): Promise<void> {
    const { nomad, region, feed, log } = this.#options;
    const retries = new Retries(1_000);
    while (this.region === null && !signal.aborted) {
      try {
        this.region = await findRegion(nomad, region, signal);
      } catch (error) {
        if (error instanceof ConfigError) throw error;
        if (signal.aborted) return;
        const message = describeError(error);
        retries.failed();
        if (retries.failures % 30 === 1)
          log.warn({ error: message }, `waiting for Nomad at ${nomad.address} (NOMAD_ADDR)`);
        const sources = [{ name: "nomad", state: "failing", message, answeredAt: null, nodes: null } as const];
        // What the store has given us, be it a snapshot or a problem, says more.
        if (feed.index === null && feed.freshness.problem === null) {
          feed.setFreshness({ stale: true, problem: null, sources });
        }
        await nomad.moveOn();
        await pause(retries.waitMs, signal);
      }
    }
  }

  /** Takes the lease from a writer that cannot reach Nomad while we can. Redis then refuses that writer's commits. */
  async #relieveWriter(region: string, signal: AbortSignal): Promise<void> {
    const { feed, store, nomad, log } = this.#options;
    for (;;) {
      await untilWriterIsCutOff(feed, new NomadApi(nomad, region), signal);
      if (signal.aborted) return;
      log.warn("taking over: Nomad answers us, and not the writer");
      // If Redis fails, the loop that asks for the lease says so.
      await store.takeLease(region, "seize").catch(() => {});
    }
  }

  /** One term as the writer. */
  async #write(lease: Lease, signal: AbortSignal): Promise<void> {
    const { feed, store, nomad, meter, log } = this.#options;
    const inheritance = await store.inherit();
    const clock = new Clock(inheritance.writtenAtMs);
    const recorder = store.history && new Recorder(store.history, feed, log);
    const watcher = new Watcher(this.#options, lease.region, inheritance.remembered);
    const adopting = lease.slices().each(inheritance.evidence.values(), (stored) => watcher.adopt(stored));
    await anchored([inheritance, watcher], adopting);
    const publisher = new Publisher({ feed, store, lease, clock, recorder, meter, log }, watcher, inheritance);
    log.info({ region: lease.region, nomad: nomad.address }, "watching Nomad as the writer");
    this.role = "writer";
    const writing = together(signal, [(signal) => watcher.run(signal), (signal) => publisher.run(signal)]);
    await anchored([watcher, publisher], writing);
  }
}
