import { isIP } from "node:net";
import querystring from "node:querystring";
import { ConfigError } from "../model/errors.ts";

/** Where another program's HTTP API is. */
export interface Endpoint {
  origin: string;
  /** A path before every route, without a final slash. */
  prefix: string;
  socketPath?: string;
  /** `user:password`, if the address held them. */
  credentials?: string;
}

/** Reads an address as people type it. `setting` names it in errors, which never repeat it: it may hold a password. */
export function parseEndpoint(text: string, setting: string, defaults: { port: number; https?: boolean }): Endpoint {
  const address = text.trim();
  const socketPath = /^unix:(?:\/\/)?(.+)$/i.exec(address)?.[1];
  if (socketPath !== undefined) return { origin: "http://localhost", prefix: "", socketPath };

  const bare = !address.includes("://");
  const url = URL.parse(bare ? `http://${isIP(address) === 6 ? `[${address}]` : address}` : address);
  if (url === null || !/^https?:$/.test(url.protocol) || url.search !== "" || url.hash !== "") {
    throw new ConfigError(`${setting} is not an address: write it as http://HOST:${defaults.port} or unix:///PATH`);
  }
  const port = url.port || (bare ? (/:80(\/|$)/.test(address) ? "80" : String(defaults.port)) : "");
  const endpoint: Endpoint = {
    origin: `${defaults.https ? "https:" : url.protocol}//${url.hostname}${port && `:${port}`}`,
    prefix: url.pathname.replace(/\/+$/, ""),
  };
  if (url.username !== "") endpoint.credentials = querystring.unescape(`${url.username}:${url.password}`);
  return endpoint;
}

export function describeEndpoint({ origin, prefix, socketPath }: Endpoint): string {
  return socketPath === undefined ? origin + prefix : `unix://${socketPath}`;
}
