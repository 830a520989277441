import { readFileSync } from "node:fs";
import { Agent, fetch } from "undici";
import type { Lab } from "./lab.ts";

/** Paths of PEM files. The certificate serves both ends of a connection. */
export interface TlsFiles {
  ca: string;
  cert: string;
  key: string;
  /** The name to expect in the server's certificate, where it does not hold the address. */
  servername?: string;
}

/** A JSON API. Every call but `fetch` rejects unless the answer is a success. */
export class Api {
  /** Sent with every request: the place for a token. */
  headers: Record<string, string> = {};
  readonly #dispatcher: Agent;

  constructor(
    lab: Pick<Lab, "onClose">,
    readonly url: string,
    tls?: TlsFiles,
  ) {
    const connect = tls && {
      ...tls,
      ca: readFileSync(tls.ca),
      cert: readFileSync(tls.cert),
      key: readFileSync(tls.key),
    };
    this.#dispatcher = new Agent({ connect });
    lab.onClose(() => this.#dispatcher.destroy());
  }

  fetch(path: string, init: { method?: string; body?: string; headers?: object; signal?: AbortSignal } = {}) {
    const headers = { ...this.headers, ...init.headers };
    return fetch(this.url + path, { ...init, headers, dispatcher: this.#dispatcher });
  }

  async text(path: string, method = "GET", body?: unknown) {
    const response = await this.fetch(path, { method, body: JSON.stringify(body) });
    const text = await response.text();
    if (!response.ok) throw new Error(`${method} ${this.url}${path} answered ${response.status}: ${text}`);
    return text;
  }

  async get(path: string) {
    return JSON.parse(await this.text(path));
  }

  async put(path: string, body?: unknown) {
    return JSON.parse((await this.text(path, "PUT", body)) || "null");
  }

  async delete(path: string) {
    return JSON.parse((await this.text(path, "DELETE")) || "null");
  }
}
