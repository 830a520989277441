import { setFlagsFromString } from "node:v8";
import { Command, InvalidArgumentError } from "commander";
import type { WatchOptions } from "../client/index.ts";
import type { ServiceOptions } from "../client/service.ts";
import { transportFor } from "../client/transport.ts";
import { serveDns } from "../dns/server.ts";
import type { Listen } from "../dns/transport.ts";
import { Zone } from "../dns/zone.ts";
import { parseDurationMs } from "../input/duration.ts";
import { together } from "../loop/together.ts";
import { keepHeapSmall } from "./collector.ts";
import { addConnectionFlags, type ConnectionFlags, exitFor, serviceOptions } from "./consume/connection.ts";
import { flag, variable } from "./flags.ts";
import { parseListen } from "./listener.ts";
import { addLogFlags, createLogger, type LogFlags } from "./logging.ts";
import { addRedisFlags, type RedisFlags, redisTarget } from "./redis-flags.ts";
import { shutdownSignal } from "./shutdown.ts";
import { ZoneMirror } from "./zone-mirror.ts";

export interface DnsFlags extends ConnectionFlags, RedisFlags, LogFlags {
  listen: Listen;
  domain: string;
  ttl: number;
}

/** Leaves room, within the 253 characters of a name, for the longest target of an SRV record. */
const MAX_DOMAIN_LENGTH = 128;
const MAX_TTL_SECONDS = 86_400;

const HELP = `
It follows the service at --addr. With REDIS_URL set, and neither --addr nor a token, it follows
Redis instead. DNS has no tokens: whoever can reach the port sees all that this command may see.

Names:
  [<group>.]<job>.<namespace>.job.nomad           the ready allocations
  <index>.<group>.<job>.<namespace>.job.nomad     one instance, ready or not
  [<tag>.]<service>.<namespace>.service.nomad     the ready registrations, also as SRV
  _<port label>._tcp.<a job's or service's name>  SRV, for one port

Example:
  dig @127.0.0.1 -p 8653 shop.default.job.nomad`;

export function dnsCommand(): Command {
  const command = new Command("dns")
    .description("answer DNS queries for jobs and services with their ready instances")
    .addOption(
      flag("--listen <host:port>", "address to answer on, over UDP and TCP")
        .argParser(parseListen)
        .default({ host: "127.0.0.1", port: 8653 }, "127.0.0.1:8653"),
    )
    .addOption(flag("--domain <name>", "the domain that every name ends in").argParser(parseDomain).default("nomad"))
    .addOption(
      flag("--ttl <duration>", "how long a resolver may keep an answer").argParser(ttlSeconds).default(5, "5s"),
    );
  return addLogFlags(addRedisFlags(addConnectionFlags(command)))
    .addHelpText("after", HELP)
    .action((flags: DnsFlags) => runDns(flags).catch(exitFor));
}

async function runDns(flags: DnsFlags): Promise<void> {
  keepHeapSmall();
  // A query leaves nothing behind, so the 48 MB that V8 would come to keep for new objects gains it nothing.
  setFlagsFromString("--semi-space-growth-factor=1");
  const log = createLogger(flags);
  const feed = feedOptions(flags);
  const zone = new Zone({ domain: flags.domain, ttlSeconds: flags.ttl, warn: (message) => log.warn(message) });
  const follow = (signal: AbortSignal): Promise<void> =>
    transportFor(feed, {})(new ZoneMirror(zone, log.child({ over: feed.redis ? "Redis" : "HTTP" })), signal);
  await together(shutdownSignal(), [(signal) => serveDns(zone, flags.listen, log, signal), follow]);
}

/** A token may be meant to narrow what is served, and Redis shows everything. So HTTP wins when both are set up. */
export function feedOptions(flags: DnsFlags): WatchOptions & ServiceOptions {
  const overHttp = serviceOptions(flags);
  const redis = flags.addr !== undefined || overHttp.token !== undefined ? undefined : redisTarget(flags);
  if (redis === undefined) return overHttp;
  return { redis: variable("REDIS_URL"), redisPrefix: flags.redisPrefix, tls: redis.tls };
}

function parseDomain(text: string): string {
  const domain = text.trim().replace(/^\.|\.$/g, "");
  if (domain.length > MAX_DOMAIN_LENGTH || !domain.split(".").every((label) => /^[\w-]{1,63}$/.test(label))) {
    throw new InvalidArgumentError(
      `Give a name such as nomad or dc1.internal: letters, digits and hyphens, ${MAX_DOMAIN_LENGTH} characters at most.`,
    );
  }
  return domain.toLowerCase();
}

/** A bare number is seconds, as in a zone file. */
function ttlSeconds(text: string): number {
  const seconds = (parseDurationMs(text.trim().replace(/^\d+$/, "$&s")) ?? Number.NaN) / 1000;
  if (!Number.isInteger(seconds) || seconds > MAX_TTL_SECONDS) {
    throw new InvalidArgumentError("Give whole seconds from 0 to 24h, such as 5s or 1m.");
  }
  return seconds;
}
