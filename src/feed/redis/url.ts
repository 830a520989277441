import querystring from "node:querystring";
import type { ConnectionOptions } from "node:tls";
import { ConfigError } from "../../model/errors.ts";

export interface RedisTarget {
  mode: "standalone" | "sentinel" | "cluster";
  hosts: { host: string; port: number }[];
  socketPath?: string;
  /** Sentinel's name for the primary. */
  name?: string;
  db: number;
  username?: string;
  password?: string;
  sentinelPassword?: string;
  tls?: ConnectionOptions;
}

const URL_PATTERN = /^(?:redis(s)?(?:\+(sentinel|cluster))?:\/\/)?(?:(.*)@)?([^/?@]+)((?:\/[^/?]+)*)\/?(?:\?(.*))?$/i;
const HOST_PATTERN = /^(?:\[([\da-f:.]+)\]|([\w.-]+))(?::(\d{1,5}))?$/i;

/**
 * Reads `redis[s][+sentinel|+cluster]://[[user]:password@]host[:port][,host…][/primary][/db]` or `unix:///path`.
 * Errors never repeat the URL, since it may hold a password.
 */
export function parseRedisUrl(text: string, tls: ConnectionOptions = {}): RedisTarget {
  const socketPath = /^unix:\/\/(\/.+)$/.exec(text.trim())?.[1];
  if (socketPath !== undefined) return { mode: "standalone", hosts: [], socketPath, db: 0 };
  const [, secure, kind, userinfo, authority, path = "", search] = URL_PATTERN.exec(text.trim()) ?? [];
  if (authority === undefined || path.includes(":")) throw badUrl("write it as redis://HOST:6379");
  const mode = (kind?.toLowerCase() ?? "standalone") as RedisTarget["mode"];

  const hosts = authority.split(",").map((part) => {
    const [, ipv6, name, port = mode === "sentinel" ? "26379" : "6379"] = HOST_PATTERN.exec(part.trim()) ?? [];
    const host = ipv6 ?? name;
    if (host === undefined || Number(port) > 65_535)
      throw badUrl("write it as redis://HOST:6379, with IPv6 in brackets");
    return { host, port: Number(port) };
  });
  if (mode === "standalone" && hosts.length > 1)
    throw badUrl("several hosts need redis+sentinel:// or redis+cluster://");

  const segments = path.split("/").slice(1);
  const name = mode === "sentinel" ? segments.shift() : undefined;
  if (mode === "sentinel" && name === undefined) throw badUrl("name the primary, as in redis+sentinel://HOST/mymaster");
  const db = segments.join("/") || "0";
  if (!(mode === "cluster" ? /^0$/ : /^\d{1,5}$/).test(db))
    throw badUrl("its path must be a database number, and 0 in a cluster");

  const { sentinelPassword, ...unknown } = querystring.parse(search ?? "");
  if (Object.keys(unknown).length > 0 || Array.isArray(sentinelPassword))
    throw badUrl("its only parameter is sentinelPassword");
  // With no colon it is the password, as for redis-cli.
  const [, username = "", password = ""] = /^(?:([^:]*):)?(.*)$/s.exec(userinfo ?? "") ?? [];
  return {
    mode,
    hosts,
    db: Number(db),
    ...(name && { name: querystring.unescape(name) }),
    ...(username && { username: querystring.unescape(username) }),
    ...(password && { password: querystring.unescape(password) }),
    ...(sentinelPassword && { sentinelPassword }),
    ...(secure && { tls }),
  };
}

function badUrl(fix: string): ConfigError {
  return new ConfigError(`REDIS_URL is not usable: ${fix}`);
}
