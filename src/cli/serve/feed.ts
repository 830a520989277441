import { type Command, InvalidArgumentError } from "commander";
import type { Logger } from "pino";
import { type DenialStore, DiskDenials } from "../../feed/denials.ts";
import { Feed } from "../../feed/feed.ts";
import { MemoryStore } from "../../feed/memory.ts";
import { RedisConnection } from "../../feed/redis/connection.ts";
import { RedisDenials } from "../../feed/redis/denials.ts";
import { RedisReports } from "../../feed/redis/reports.ts";
import { RedisStore } from "../../feed/redis/store.ts";
import { StoredFeed } from "../../feed/redis/stored.ts";
import { MemoryReports, type Reports } from "../../feed/reports.ts";
import type { Store } from "../../feed/store.ts";
import { ConfigError } from "../../util/errors.ts";
import { durationMs, flag, positiveInteger } from "../flags.ts";
import { addRedisFlags, type RedisFlags, redisTarget } from "../redis-flags.ts";
import { defaultDataDir } from "./data-dir.ts";

// Where `serve` keeps the feed and its history, and for how long.

const DAY_MS = 86_400_000;
/** docs/operating.md says how much room each of these takes. */
const HOLDINGS_IN_REDIS = 500_000;
const HOLDINGS_IN_MEMORY = 100_000;

export interface FeedFlags extends RedisFlags {
  redisChannel?: string;
  retention: number;
  retentionEvents: number;
  history: number;
  historyHoldings?: number;
  dataDir?: string;
}

export function addFeedFlags(command: Command): Command {
  const holdings = `the most ended holdings to keep (default: ${HOLDINGS_IN_REDIS} in Redis, else ${HOLDINGS_IN_MEMORY})`;
  return addRedisFlags(command)
    .addOption(flag("--redis-channel <name>", "the channel to publish on (default: PREFIX:events)").argParser(channel))
    .addOption(
      flag("--retention <duration>", "how long batches are kept").argParser(retentionMs).default(DAY_MS, "24h"),
    )
    .addOption(
      flag("--retention-events <count>", "the most events to keep").argParser(positiveInteger).default(200_000),
    )
    .addOption(
      flag("--history <duration>", "how long to remember who held each address; 0 for not at all")
        .argParser(durationMs)
        .default(90 * DAY_MS, "90d"),
    )
    .addOption(flag("--history-holdings <count>", holdings).argParser(positiveInteger))
    .addOption(
      flag("--data-dir <path>", "where to keep what outlasts a restart without Redis (default: the state directory)"),
    );
}

export function openFeed(
  flags: FeedFlags,
  { address, region }: { address: string; region: string | undefined },
  log: Logger,
): { feed: Feed; store: Store; reports: Reports; denials: DenialStore } {
  const target = redisTarget(flags);
  const retention = { ms: flags.retention, events: flags.retentionEvents };
  const history = {
    ms: flags.history,
    holdings: flags.historyHoldings ?? (target ? HOLDINGS_IN_REDIS : HOLDINGS_IN_MEMORY),
  };
  if (target === undefined) {
    if (flags.redisChannel !== undefined) throw new ConfigError("--redis-channel is given, but REDIS_URL is not set");
    const feed = new Feed(retention, null);
    const dataDir = flags.dataDir ?? defaultDataDir(region === undefined ? address : `${address}/${region}`);
    return {
      feed,
      store: new MemoryStore(feed, history, dataDir, log),
      reports: new MemoryReports(),
      denials: new DiskDenials(dataDir, log),
    };
  }
  const stored = new StoredFeed(new RedisConnection(target), flags.redisPrefix, flags.redisChannel);
  const feed = new Feed(retention, stored);
  const warn = (message: string): void => log.warn(message);
  const store = new RedisStore(feed, stored, { target, retention, history, region, warn });
  return { feed, store, reports: new RedisReports(stored, target), denials: new RedisDenials(stored) };
}

function channel(text: string): string {
  if (!/^[\w.:/{}-]{1,200}$/.test(text)) throw new InvalidArgumentError("Use letters, digits and _ . : / - { } alone.");
  return text;
}

function retentionMs(text: string): number {
  const ms = durationMs(text);
  if (ms < 1_000) throw new InvalidArgumentError("Give at least 1s: readers catch up from what is retained.");
  return ms;
}
