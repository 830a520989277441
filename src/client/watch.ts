import type { SelectorQuery } from "../model/selector.ts";
import { ConfigError } from "../util/errors.ts";
import { Copy } from "./copy.ts";
import { parseSelector } from "./select.ts";
import { type Transport, transportFor } from "./transport.ts";
import type { Update, WatchOptions } from "./types.ts";

const OPTIONS = ["address", "token", "nomadToken", "redis", "redisPrefix", "tls", "select", "signal", "onError"];

/**
 * The selected allocations, and then an update whenever they or `stale` change. It reconnects and catches up by itself.
 * An outage never shows as removals, and there is no update until a whole snapshot has been read. Leaving the loop
 * closes every connection.
 */
export function watch(options: WatchOptions): AsyncIterableIterator<Update> {
  // A mistyped `select` must not select everything.
  const unknown = Object.keys(options).find((key) => !OPTIONS.includes(key));
  if (unknown !== undefined) throw new ConfigError(`the option ${unknown} is not one of ${OPTIONS.join(", ")}`);
  const query = parseSelector(options.select ?? {}, "select");
  return updates(transportFor(options, query), query, options);
}

async function* updates(follow: Transport, query: SelectorQuery, options: WatchOptions): AsyncGenerator<Update> {
  const stop = new AbortController();
  const errors: unknown[] = [];
  const fail = (error: unknown): void => {
    errors.push(error);
    stop.abort();
  };
  const copy = new Copy(query, (error) => {
    try {
      if (!stop.signal.aborted) options.onError?.(error);
    } catch (thrown) {
      fail(thrown);
    }
  });
  const leave = (): void => stop.abort();
  if (options.signal?.aborted) return;
  options.signal?.addEventListener("abort", leave);
  const following = follow(copy, stop.signal).catch(fail);
  try {
    while (!stop.signal.aborted) {
      const update = copy.take();
      if (update === null) await copy.news.wait(stop.signal);
      else yield update;
    }
  } finally {
    options.signal?.removeEventListener("abort", leave);
    leave();
    await following;
  }
  if (errors.length > 0) throw errors[0];
}
