import type { Update, WatchOptions } from "../client/index.ts";
import { watch } from "../client/index.ts";
import { Retries } from "../loop/retries.ts";
import { together } from "../loop/together.ts";
import { Wakeup } from "../loop/wakeup.ts";
import { ConfigError, describeError } from "../util/errors.ts";
import { OutageLog, type SinkLog } from "./outage-log.ts";

export interface Sink {
  /**
   * Makes the outside world agree with the selection. `changed` is false if no record has since the last success.
   * `ids` are those of the records that have since the last call. A `ConfigError` is not retried.
   */
  apply(update: Update, changed: boolean, ids: readonly string[]): Promise<void>;
  /** How soon to apply again even without news. */
  readonly recheckMs?: number;
  maxRetryMs: number;
}

/** `watch`, with each outage and its end told to the log once. */
export async function* watchAloud(options: WatchOptions, log: SinkLog): AsyncGenerator<Update> {
  const outages = new OutageLog(log);
  for await (const update of watch({ ...options, onError: ({ message }) => outages.failed(message) })) {
    outages.setStale(update.stale);
    yield update;
  }
}

/** Gives a sink the newest selection, one run at a time and never before the first snapshot, and retries a failure. */
export async function keep(sink: Sink, options: WatchOptions, log: SinkLog, signal: AbortSignal): Promise<void> {
  const news = new Wakeup();
  let latest: Update | null = null;
  let changes = 0;
  const changedIds = new Set<string>();

  const listen = async (signal: AbortSignal): Promise<void> => {
    for await (const update of watchAloud({ ...options, signal }, log)) {
      if (latest === null || update.events.length > 0) changes++;
      for (const { id } of update.events) changedIds.add(id);
      latest = update;
      news.notify();
    }
  };

  const apply = async (signal: AbortSignal): Promise<void> => {
    let applied = 0;
    const retries = new Retries(sink.maxRetryMs);
    for (;;) {
      const idleMs = latest === null ? undefined : sink.recheckMs;
      await news.wait(signal, retries.failing ? retries.waitMs : idleMs);
      if (signal.aborted) return;
      if (latest === null) continue;
      const applying = changes;
      const ids = [...changedIds];
      changedIds.clear();
      try {
        await sink.apply(latest, applying !== applied, ids);
        applied = applying;
        retries.succeeded();
      } catch (error) {
        if (error instanceof ConfigError) throw error;
        retries.failed();
        // It may have been done in part.
        applied = 0;
        log.warn(`${describeError(error)}; trying again`);
      }
    }
  };
  await together(signal, [listen, apply]);
}
