import { isIPv4 } from "node:net";
import querystring from "node:querystring";
import { ConfigError } from "../util/errors.ts";

/** Where another program's HTTP API is. */
export interface Endpoint {
  origin: string;
  /** A path before every route, without a final slash. */
  prefix: string;
  socketPath?: string;
  /** `user:password`, if the address held them. */
  credentials?: string;
}

/** Stricter than URL, which reads `http:/nomad` as the host `http`, and a password with a slash as a path. */
const ADDRESS =
  /^(?:(https?):\/\/)?(?:([^/?#]*)@)?(\[[\da-f:.]+\]|[^\s:/?#@\\[\]"'%,;{}$]+)(?::(\d{1,5}))?(\/(?!\/+[^/])[^\s?#@"']*)?$/i;

/** URL checks the rest. Node's `isIPv6` takes a third as long to compile as Node takes to start, and `ip` would wait. */
const BARE_IPV6 = /^[\da-f]*:[\da-f]*:[\da-f:.]*$/i;

/** Reads an address as people type it. `setting` names it in errors, which never repeat it: it may hold a password. */
export function parseEndpoint(text: string, setting: string, defaults: { port: number; https?: boolean }): Endpoint {
  const address = text.trim();
  const socketPath = /^unix:(?:\/\/|(?!\/\/))(.+)$/i.exec(address)?.[1];
  if (socketPath !== undefined) return { origin: "http://localhost", prefix: "", socketPath };

  const [, scheme, userinfo, host = "", typedPort, path = ""] =
    ADDRESS.exec(BARE_IPV6.test(address) ? `[${address}]` : address) ?? [];
  const port = typedPort ?? (scheme === undefined ? defaults.port : "");
  const url = URL.parse(`${defaults.https ? "https" : (scheme ?? "http")}://${host}:${port}${path}`);
  // URL also reads `4646` and `010.0.0.1` as IP addresses, and the token would go there.
  if (url === null || url.port === "0" || (isIPv4(url.hostname) && url.hostname !== host)) {
    throw new ConfigError(`${setting} is not an address: write it as http://HOST:${defaults.port} or unix:///PATH`);
  }
  const endpoint: Endpoint = { origin: url.origin, prefix: url.pathname.replace(/\/+$/, "") };
  if (userinfo) endpoint.credentials = querystring.unescape(userinfo.includes(":") ? userinfo : `${userinfo}:`);
  return endpoint;
}

export function describeEndpoint({ origin, prefix, socketPath }: Endpoint): string {
  return socketPath === undefined ? origin + prefix : `unix://${socketPath}`;
}
