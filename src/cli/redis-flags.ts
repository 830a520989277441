import { type Command, InvalidArgumentError } from "commander";
import { DEFAULT_PREFIX } from "../feed/redis/keys.ts";
import { parseRedisUrl, type RedisTarget } from "../feed/redis/url.ts";
import { ConfigError } from "../util/errors.ts";
import { flag, serverNameFlag, variable } from "./flags.ts";
import { clientTls } from "./upstreams.ts";

export interface RedisFlags {
  redisPrefix: string;
  redisCaCert?: string;
  redisClientCert?: string;
  redisClientKey?: string;
  redisTlsServerName?: string;
}

/** How to use the Redis that REDIS_URL names. */
export function addRedisFlags(command: Command): Command {
  return command
    .addOption(
      flag("--redis-prefix <name>", "prefix of the keys and the channel")
        .argParser(parsePrefix)
        .default(DEFAULT_PREFIX),
    )
    .addOption(flag("--redis-ca-cert <path>", "CA of Redis's certificate, for rediss://"))
    .addOption(flag("--redis-client-cert <path>", "certificate to show to Redis"))
    .addOption(flag("--redis-client-key <path>", "the key of --redis-client-cert"))
    .addOption(
      serverNameFlag("--redis-tls-server-name", "the name in Redis's certificate, if nodes are reached by IP"),
    );
}

function parsePrefix(text: string): string {
  if (!/^[\w.:/-]{1,128}$/.test(text)) throw new InvalidArgumentError("Use letters, digits and _ . : / - alone.");
  return text;
}

export function redisTarget(flags: RedisFlags): RedisTarget | undefined {
  const url = variable("REDIS_URL");
  if (url === undefined) return undefined;
  const tls = clientTls(
    [[flags.redisCaCert, "--redis-ca-cert"]],
    [flags.redisClientCert, "--redis-client-cert"],
    [flags.redisClientKey, "--redis-client-key"],
  );
  const servername = flags.redisTlsServerName;
  const target = parseRedisUrl(url, servername === undefined ? tls : { ...tls, servername });
  if ((tls.secureContext ?? servername) !== undefined && target.tls === undefined) {
    throw new ConfigError(
      "certificates for Redis are given, or the name in one, but REDIS_URL is not TLS: begin it with rediss",
    );
  }
  return target;
}
