import { parseEndpoint } from "../http/endpoint.ts";
import type { ErrorAnswer } from "../http/errors.ts";
import { readJson, readLines } from "../http/json.ts";
import { readJsonEnvelope } from "../http/json-array.ts";
import type { OpenPool } from "../http/pool.ts";
import { fixedToken } from "../http/token.ts";
import { bodyOf, type Call, type Read, statusOf, Upstream, type UpstreamOptions } from "../http/upstream.ts";
import type { Message, Snapshot } from "../model/message.ts";
import type { Allocation } from "../model/record.ts";
import type { Records } from "../model/records.ts";
import type { SelectorQuery } from "../model/selector.ts";
import { anchored } from "../util/anchor.ts";
import { ConfigError, describeError } from "../util/errors.ts";
import type { WatchOptions } from "./types.ts";

/** The longest string that V8 can hold, and room for more than half a million records. */
const MAX_ANSWER_BYTES = 511 * 2 ** 20;
/** Three heartbeats. */
const SILENCE_MS = 15_000;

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

/** A 401. `sent` is the option whose token was refused; null if there was none to send. */
export class UnauthorizedError extends ServiceError {
  constructor(
    { message, code }: ServiceError,
    readonly sent: "token" | "nomadToken" | null,
    readonly acceptsNomadTokens: boolean,
  ) {
    super(message, 401, code);
  }
}

export type ServiceOptions = Pick<WatchOptions, "address" | "token" | "nomadToken" | "tls"> &
  Pick<UpstreamOptions, "rediscover">;

/** The HTTP API of `allocwatch serve`. Answers are not held to a schema, since fields and enums may grow. */
export class Service {
  readonly #upstream: Upstream;
  readonly #replicas: number;
  readonly #hasToken: boolean;
  readonly #nomadToken: ServiceOptions["nomadToken"];
  /** The replicas that have said that they accept a Nomad token. No other is ever sent one. */
  readonly #accepting = new Set<string>();

  constructor({ address = [], token, nomadToken, tls, rediscover }: ServiceOptions, openPool?: OpenPool) {
    const endpoints = [address].flat().map((text) => parseEndpoint(text, "the service's address", { port: 4656 }));
    if (endpoints.length === 0 && !rediscover) throw new ConfigError("the service's address is empty");
    this.#replicas = endpoints.length;
    this.#hasToken = token !== undefined;
    this.#nomadToken = this.#hasToken ? undefined : nomadToken;
    this.#upstream = new Upstream("allocwatch", {
      endpoints,
      rediscover,
      token: typeof token === "string" ? fixedToken(token, "token") : token,
      tls,
      openPool,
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
    return this.#ask({ route: "/v1/allocations", query, silenceMs: SILENCE_MS, signal }, async (body) =>
      requireSnapshot(await readJson(body, MAX_ANSWER_BYTES)),
    );
  }

  /** The same, put into records as it arrives, so that a large cluster's is never held as text or as plain objects. */
  collect(
    query: SelectorQuery,
    emptyRecords: () => Records,
    signal: AbortSignal,
  ): Promise<Omit<Snapshot, "allocations"> & { records: Records }> {
    return this.#ask({ route: "/v1/allocations", query, silenceMs: SILENCE_MS, signal }, async (body) => {
      const records = emptyRecords();
      const put = (element: unknown): void => records.put((element as Allocation).id, element as Allocation);
      const { index, stale } = requireSnapshot(await anchored([records], readJsonEnvelope(body, "allocations", put)));
      return { index, stale, records };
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
        if ((error as ServiceError).refused || tries >= this.#replicas || call.signal.aborted) throw error;
      }
    }
  }

  async #once<T>(call: Call, read: Read<T>): Promise<T> {
    const { address } = this.#upstream;
    const nomadHeaders = this.#accepting.has(address) ? this.#nomadHeaders() : undefined;
    try {
      return await this.#upstream.request({ ...call, headers: { ...call.headers, ...nomadHeaders } }, read);
    } catch (cause) {
      const said = errorIn(bodyOf(cause));
      const error = new ServiceError(said?.message ?? describeError(cause), statusOf(cause), said?.code);
      if (!error.refused && !call.signal.aborted) await this.#upstream.moveOn();
      if (error.status !== 401) throw error;

      const accepts = said?.acceptsNomadTokens === true;
      if (accepts) this.#accepting.add(address);
      else this.#accepting.delete(address);
      if (accepts && nomadHeaders === undefined && this.#nomadToken !== undefined) return this.#once(call, read);
      throw new UnauthorizedError(error, this.#hasToken ? "token" : nomadHeaders ? "nomadToken" : null, accepts);
    }
  }

  #nomadHeaders(): Record<string, string> | undefined {
    const given = this.#nomadToken;
    if (given === undefined) return undefined;
    return { "x-nomad-token": fixedToken(typeof given === "string" ? given : given(), "the Nomad token")() };
  }
}

function requireSnapshot(json: unknown): Snapshot {
  const answer = json as Snapshot | null;
  if (typeof answer?.index === "number" && Array.isArray(answer.allocations)) return answer;
  throw new Error("the answer is not allocwatch's");
}

/** Undefined if the body is not the service's own: a proxy's page, for one. */
function errorIn(body: string): ErrorAnswer["error"] | undefined {
  try {
    const { error } = JSON.parse(body) as Partial<ErrorAnswer>;
    return typeof error?.code === "string" && typeof error.message === "string" ? error : undefined;
  } catch {
    return undefined;
  }
}
