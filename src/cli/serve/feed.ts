import { type Command, InvalidArgumentError } from "commander";
import { Feed } from "../../feed/feed.ts";
import { RedisConnection } from "../../feed/redis/connection.ts";
import { RedisReports } from "../../feed/redis/reports.ts";
import { StoredFeed } from "../../feed/redis/stored.ts";
import { MemoryReports, type Reports } from "../../feed/reports.ts";
import { Replica } from "../../watcher/replica.ts";
import type { WatcherOptions } from "../../watcher/watcher.ts";
import { durationMs, flag, positiveInteger, variable } from "../flags.ts";
import { addRedisFlags, type RedisFlags, redisTarget } from "../redis-flags.ts";

// Where `serve` keeps the feed, and for how long.

export interface FeedFlags extends RedisFlags {
  retention: number;
  retentionEvents: number;
}

export function addFeedFlags(command: Command): Command {
  return addRedisFlags(command)
    .addOption(
      flag("--retention <duration>", "how long batches are kept").argParser(retentionMs).default(86_400_000, "24h"),
    )
    .addOption(
      flag("--retention-events <count>", "the most events to keep").argParser(positiveInteger).default(200_000),
    );
}

export interface OpenFeed {
  feed: Feed;
  reports: Reports;
  /** Keeps the feed current while it runs. */
  replica: Replica;
  close(): void;
}

export function openFeed(flags: FeedFlags, watching: WatcherOptions): OpenFeed {
  const target = redisTarget(flags);
  const redis = target && { target, stored: new StoredFeed(new RedisConnection(target), flags.redisPrefix) };
  const retention = { ms: flags.retention, events: flags.retentionEvents };
  const feed = new Feed(retention, redis?.stored ?? null);
  const replica = new Replica({ ...watching, feed, redis, retention, region: variable("NOMAD_REGION") });
  const reports = redis ? new RedisReports(redis.stored) : new MemoryReports();
  return { feed, reports, replica, close: () => redis?.stored.connection.close() };
}

function retentionMs(text: string): number {
  const ms = durationMs(text);
  if (ms < 1_000) throw new InvalidArgumentError("Give at least 1s: readers catch up from what is retained.");
  return ms;
}
