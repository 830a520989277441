import { parseEndpoint } from "../http/endpoint.ts";
import { readJson, readLines } from "../http/json.ts";
import { fixedToken } from "../http/token.ts";
import { type Call, type Read, Upstream, UpstreamError } from "../http/upstream.ts";
import { ConfigError, describeError } from "../model/errors.ts";
import { HEARTBEAT_MS, type Message, type Snapshot } from "../model/message.ts";
import type { SelectorQuery } from "../model/selector.ts";
import type { WatchOptions } from "./types.ts";

/** The longest string that V8 can hold, and room for more than half a million records. */
const MAX_ANSWER_BYTES = 511 * 2 ** 20;
const SILENCE_MS = 3 * HEARTBEAT_MS;

/** A failed call. `code` is the service's own, if it was the service that answered. */
export class ServiceError extends Error {
  constructor(
    message: string,
    readonly status?: number,
    readonly code?: string,
  ) {
    super(message);
  }

  /** The request was understood and turned down, so another replica or another try would say the same. */
  get refused(): boolean {
    return this.code !== undefined && this.status !== undefined && this.status < 500 && this.status !== 429;
  }
}

export type ServiceOptions = Pick<WatchOptions, "address" | "token" | "tls">;

/** The HTTP API of `allocwatch serve`. Answers are not held to a schema, since fields and enums may grow. */
export class Service {
  readonly #upstream: Upstream;
  readonly #replicas: number;

  constructor({ address = [], token, tls }: ServiceOptions) {
    const endpoints = [address].flat().map((text) => parseEndpoint(text, "the service's address", { port: 4656 }));
    if (endpoints.length === 0) throw new ConfigError("the service's address is empty");
    this.#replicas = endpoints.length;
    this.#upstream = new Upstream("allocwatch", {
      endpoints,
      token: typeof token === "string" ? fixedToken(token, "token") : token,
      tls,
    });
  }

  close(): Promise<void> {
    return this.#upstream.close();
  }

  json<T>(call: Call): Promise<T> {
    return this.#ask(call, async (body) => (await readJson(body)) as T);
  }

  text(call: Call): Promise<string> {
    return this.#ask(call, async (body) => {
      let text = "";
      for await (const chunk of body) text += chunk;
      return text;
    });
  }

  snapshot(query: SelectorQuery & { at?: string }, signal: AbortSignal): Promise<Snapshot> {
    return this.#ask({ route: "/v1/allocations", query, silenceMs: SILENCE_MS, signal }, async (body) => {
      const answer = (await readJson(body, MAX_ANSWER_BYTES)) as Snapshot | null;
      if (typeof answer?.index === "number" && Array.isArray(answer.allocations)) return answer;
      throw new Error("the answer is not allocwatch's");
    });
  }

  /** Hands over the messages after `index` until the signal aborts. The end of the stream is an error too. */
  stream(query: SelectorQuery, index: number, hear: (message: Message) => void, signal: AbortSignal): Promise<never> {
    const headers = { accept: "text/event-stream" };
    const call = { route: "/v1/events", query: { ...query, index }, headers, silenceMs: SILENCE_MS, signal };
    const onLine = (line: string): void => {
      if (line.startsWith("data:") && !signal.aborted) hear(JSON.parse(line.slice("data:".length)) as Message);
    };
    return this.#once(call, async (body) => {
      await readLines(body, onLine, MAX_ANSWER_BYTES);
      throw new Error("the stream ended");
    });
  }

  /** Tries each replica once. */
  async #ask<T>(call: Call, read: Read<T>): Promise<T> {
    for (let tries = 1; ; tries++) {
      try {
        return await this.#once(call, read);
      } catch (error) {
        if ((error as ServiceError).refused || tries === this.#replicas || call.signal.aborted) throw error;
      }
    }
  }

  async #once<T>(call: Call, read: Read<T>): Promise<T> {
    try {
      return await this.#upstream.get(call, read);
    } catch (cause) {
      const error = asServiceError(cause);
      if (!error.refused && !call.signal.aborted) await this.#upstream.moveOn();
      throw error;
    }
  }
}

function asServiceError(error: unknown): ServiceError {
  const text = describeError(error);
  const status = error instanceof UpstreamError ? error.status : undefined;
  // The error holds only the start of the body, which may therefore not parse.
  const [, code, message] = /\{"error":\{"code":"(\w+)","message":"((?:[^"\\]|\\.)*)/.exec(text) ?? [];
  return new ServiceError(message?.replace(/\\(["\\])/g, "$1") ?? text, status, code);
}
