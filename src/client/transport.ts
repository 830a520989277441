import { DEFAULT_PREFIX } from "../feed/redis/keys.ts";
import { parseRedisUrl } from "../feed/redis/url.ts";
import type { SelectorQuery } from "../model/selector.ts";
import { ConfigError } from "../util/errors.ts";
import { type Follower, followService } from "./over-http.ts";
import { Service, type ServiceOptions } from "./service.ts";
import type { WatchOptions } from "./types.ts";

/** Keeps a copy level with the feed until the signal aborts. */
export type Transport = (copy: Follower, signal: AbortSignal) => Promise<void>;

export function transportFor(options: WatchOptions & ServiceOptions, query: SelectorQuery): Transport {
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
