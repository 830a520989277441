import querystring from "node:querystring";
import type { ConnectionOptions } from "node:tls";
import { ConfigError } from "../../util/errors.ts";

export interface RedisTarget {
  mode: "standalone" | "sentinel" | "cluster";
  hosts: { host: string; port: number }[];
  socketPath?: string;
  /** Sentinel's name for the primary. */
  name?: string;
  db: number;
  username?: string;
  password?: string;
  sentinelUsername?: string;
  sentinelPassword?: string;
  tls?: ConnectionOptions;
}

/** Passwords are rarely escaped. So the credentials run to the last `@`, and only a known parameter ends them sooner. */
const QUERY = /\?(?=(?:db|sentinelUsername|sentinelPassword)=)/;
const URL_PATTERN = /^(?:([\w+.-]+):\/\/)?(?:(.*)@)?([^/?@]*)([^?@\n]*)(\?.*)?$/;
const SCHEME = /^redis(s)?(?:\+(sentinel|cluster))?$/;
const HOST = /^(?:\[([\da-f:.]+)\]|([\w.-]+))(?::(\d{1,5}))?$/i;
const PARAMETERS = { standalone: ["db"], sentinel: ["db", "sentinelUsername", "sentinelPassword"], cluster: ["db"] };

/**
 * Reads `redis[s][+sentinel|+cluster]://[[user]:password@]host[:port][,host…][/primary][/db]` or
 * `unix://[[user]:password@]/path[?db=N]`. Errors never repeat the URL, since it may hold a password.
 */
export function parseRedisUrl(text: string, tls: ConnectionOptions = {}): RedisTarget {
  const [address = "", ...query] = text.trim().split(QUERY);
  const [, typedScheme, userinfo, authority = "", path = "", unknownQuery] = URL_PATTERN.exec(address) ?? [];
  const scheme = typedScheme?.toLowerCase() ?? (authority === "" ? "unix" : "redis");
  const isSocket = /^(redis\+)?unix$/.test(scheme) && authority === "" && path.length > 1;
  const [known, secure, kind = "standalone"] = SCHEME.exec(scheme) ?? [];
  if (!isSocket && (known === undefined || /[:\s]/.test(path) || (!typedScheme && address.includes(":/")))) {
    throw badUrl("write it as redis://HOST:6379, rediss://HOST:6379 or unix:///PATH");
  }
  const mode = kind as RedisTarget["mode"];
  const { db: dbParameter, ...sentinelLogin } = parseParameters(unknownQuery ?? query.join("&"), PARAMETERS[mode]);

  const segments = isSocket ? [] : path.split("/").filter(Boolean);
  const name = mode === "sentinel" ? segments.shift() : undefined;
  if (mode === "sentinel" && name === undefined) throw badUrl("name the primary, as in redis+sentinel://HOST/mymaster");
  const db = segments.concat(dbParameter ?? []).join("/") || "0";
  if (!(mode === "cluster" ? /^0$/ : /^\d{1,5}$/).test(db)) {
    throw badUrl("its path must be one database number, and 0 in a cluster");
  }

  // With no colon it is the password, as for redis-cli.
  const [, username, password] = /^(?:([^:]*):)?(.*)$/.exec(userinfo ?? "") ?? [];
  return {
    mode,
    ...(isSocket ? { hosts: [], socketPath: path } : { hosts: parseHosts(authority, mode) }),
    db: Number(db),
    ...(name && { name: querystring.unescape(name) }),
    ...(username && { username: querystring.unescape(username) }),
    ...(password && { password: querystring.unescape(password) }),
    ...sentinelLogin,
    ...(secure && { tls }),
  };
}

function parseHosts(authority: string, mode: RedisTarget["mode"]): RedisTarget["hosts"] {
  const parts = authority.split(",");
  if (mode === "standalone" && parts.length > 1)
    throw badUrl("several hosts need redis+sentinel:// or redis+cluster://");
  return parts.map((part) => {
    const [, ipv6, name, port = mode === "sentinel" ? "26379" : "6379"] = HOST.exec(part.trim()) ?? [];
    const host = ipv6 ?? name;
    // The resolver would take a lone port for an IP address.
    if (host === undefined || /^\d+$/.test(host) || Number(port) < 1 || Number(port) > 65_535) {
      throw badUrl("write it as redis://HOST:6379, with IPv6 in brackets");
    }
    return { host, port: Number(port) };
  });
}

/** Not URLSearchParams, which turns the `+` of a base64 password into a space. */
function parseParameters(query: string, allowed: string[]): Record<string, string> {
  const parameters: Record<string, string> = {};
  for (const pair of query.split("&").filter(Boolean)) {
    const [, key = "", value = ""] = /^(\w+)=(.+)$/.exec(pair) ?? [];
    if (!allowed.includes(key) || key in parameters) throw badUrl(`its only parameters are: ${allowed.join(", ")}`);
    parameters[key] = querystring.unescape(value);
  }
  return parameters;
}

function badUrl(fix: string): ConfigError {
  return new ConfigError(`REDIS_URL is not usable: ${fix}`);
}
