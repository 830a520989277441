import { DEFAULT_PREFIX } from "../feed/redis/keys.ts";
import { parseRedisUrl } from "../feed/redis/url.ts";
import type { SelectorQuery } from "../model/selector.ts";
import { ConfigError } from "../util/errors.ts";
import { Copy } from "./copy.ts";
import { followService } from "./over-http.ts";
import { parseSelector } from "./select.ts";
import { Service } from "./service.ts";
import type { Update, WatchOptions } from "./types.ts";

const OPTIONS = ["address", "token", "nomadToken", "redis", "redisPrefix", "tls", "select", "signal", "onError"];

type Transport = (copy: Copy, signal: AbortSignal) => Promise<void>;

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

function transportFor(options: WatchOptions, query: SelectorQuery): Transport {
  const { address, redis, redisPrefix = DEFAULT_PREFIX, tls } = options;
  if ((address === undefined) === (redis === undefined)) throw new ConfigError("give either address or redis");
  if (redis === undefined) {
    const service = new Service(options);
    return (copy, signal) => followService(service, query, copy, signal);
  }
  const target = parseRedisUrl(redis, tls);
  // Imported late, so that those who use HTTP never load ioredis.
  return async (copy, signal) => (await import("./over-redis.ts")).followRedis(target, redisPrefix, copy, signal);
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
