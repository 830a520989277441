import type { IncomingHttpHeaders } from "node:http";
import { pipeline, type Readable } from "node:stream";
import { setImmediate } from "node:timers/promises";
import type { ConnectionOptions } from "node:tls";
import { scoped } from "../loop/together.ts";
import type { Meter } from "../util/meter.ts";
import { explain, type SettingNames } from "./advice.ts";
import { describeEndpoint, type Endpoint } from "./endpoint.ts";
import { type OpenPool, type Pool, type PoolAnswer, undiciPool } from "./pool.ts";
import type { Token } from "./token.ts";

export interface UpstreamOptions {
  /** Equal servers. We stay with one until `moveOn`. */
  endpoints: Endpoint[];
  /** Asked at each `moveOn`. What it finds replaces `endpoints`, which may then be empty at first. */
  rediscover?: (() => Endpoint[]) | undefined;
  token: Token | undefined;
  /** The header that carries the token bare; without one it goes as a bearer token. */
  tokenHeader?: string;
  /** `user:password`, for a proxy in front. */
  credentials?: string | undefined;
  tls?: ConnectionOptions;
  /** For errors to name. */
  settings?: SettingNames;
  /** undici's when omitted. */
  openPool?: OpenPool;
}

export interface Call {
  /** The path with `:name` for each of `params`; metrics use it as it is. */
  route: string;
  params?: Record<string, string>;
  method?: "GET" | "PUT" | "POST" | "DELETE";
  /** Sent as JSON. */
  body?: unknown;
  query?: Record<string, string | number | string[] | undefined>;
  /** Makes it a blocking query. */
  block?: { index: number; waitMs: number };
  /** For the whole answer, on top of the wait. */
  timeoutMs?: number;
  /** For a stream, which has no deadline: the longest silence. */
  silenceMs?: number;
  gzip?: boolean;
  /** A status that is an ordinary answer to this call. It is thrown like any other, but not counted as a failure. */
  usualStatus?: number;
  headers?: Record<string, string>;
  signal: AbortSignal;
}

export type Read<T> = (body: AsyncIterable<Buffer>, headers: IncomingHttpHeaders) => Promise<T>;

/** A failed call. `status` is the HTTP status, if that is what was wrong. The message is only for people. */
export class UpstreamError extends Error {
  readonly #body: string;

  constructor(
    message: string,
    readonly status: number | undefined,
    options?: ErrorOptions & { body?: string },
  ) {
    super(message, options);
    this.#body = options?.body ?? "";
  }

  /** What the server sent with `status`. It is a getter so that a logger, which copies fields, leaves it out. */
  get body(): string {
    return this.#body;
  }

  /** See `isBusy`. Past their limit of connections, Nomad and Consul answer 429 or just close. */
  get busy(): boolean {
    const { code } = (this.cause ?? {}) as { code?: unknown };
    return this.status === 429 || code === "UND_ERR_SOCKET" || code === "ECONNRESET" || code === "EPIPE";
  }
}

export function statusOf(error: unknown): number | undefined {
  return error instanceof UpstreamError ? error.status : undefined;
}

/** Empty unless a server answered with an error. */
export function bodyOf(error: unknown): string {
  return error instanceof UpstreamError ? error.body : "";
}

const TIMEOUT_MS = 10_000;
/** Room for an error that repeats the longest URL that our service takes. */
const MAX_ERROR_BYTES = 32 * 2 ** 10;
/** How much of an error's body goes into its message. */
const EXCERPT_LENGTH = 300;

/** The client of one outside API. */
export class Upstream {
  readonly #name: string;
  readonly #options: UpstreamOptions;
  readonly #meter: Meter | undefined;
  #endpoints: Endpoint[];
  #moves = 0;
  #pool: Promise<Pool> | null = null;

  constructor(name: string, options: UpstreamOptions, meter?: Meter) {
    this.#name = name;
    this.#options = options;
    this.#meter = meter;
    this.#endpoints = options.endpoints;
  }

  get address(): string {
    return this.#endpoint === undefined ? "" : describeEndpoint(this.#endpoint);
  }

  get #endpoint(): Endpoint | undefined {
    return this.#endpoints[this.#moves % this.#endpoints.length];
  }

  /** Fails every call in flight, since a broken server can keep a stream open and silent, and turns to the next. */
  async moveOn(): Promise<void> {
    this.#moves++;
    const found = this.#options.rediscover?.() ?? [];
    if (found.length > 0) this.#endpoints = found;
    await this.close();
  }

  async close(): Promise<void> {
    const pool = this.#pool;
    this.#pool = null;
    await (await pool)?.destroy();
  }

  /** Asks, and hands the body of a 200 or a 204 to `read`. Whatever goes wrong, in `read` too, is an UpstreamError. */
  async request<T>(call: Call, read: Read<T>): Promise<T> {
    const { address } = this;
    // Nomad and Consul add up to a sixteenth to the wait.
    const deadlineMs = ((call.block?.waitMs ?? 0) * 17) / 16 + (call.timeoutMs ?? TIMEOUT_MS);
    return scoped(call.signal, async (scope) => {
      const timer = setTimeout(
        () => scope.abort(new Error(`no answer in ${Math.round(deadlineMs / 1000)} s`)),
        deadlineMs,
      );
      try {
        const answer = await this.#send(call, scope.signal);
        if (call.silenceMs !== undefined) clearTimeout(timer);
        return await this.#receive(call, answer, read);
      } catch (error) {
        const usual = call.usualStatus !== undefined && statusOf(error) === call.usualStatus;
        if (!call.signal.aborted) this.#meter?.request(this.#name, call.route, usual);
        const [status, body] = [statusOf(error), bodyOf(error)];
        const why = explain(error, this.#options.settings, { status, body, tls: address.startsWith("https:") });
        throw new UpstreamError(`${address}${call.route}: ${why}`, status, { cause: error, body });
      } finally {
        clearTimeout(timer);
      }
    });
  }

  async #send(
    { route, params, method = "GET", body, query, block, silenceMs, gzip, headers }: Call,
    signal: AbortSignal,
  ): Promise<PoolAnswer> {
    if (this.#endpoint === undefined) throw new Error(`no address of ${this.#name} is known yet`);
    const { origin, prefix, socketPath, credentials = this.#options.credentials } = this.#endpoint;
    const { token, tokenHeader, tls, openPool = undiciPool } = this.#options;
    this.#pool ??= openPool(origin, { ...tls, ...(socketPath && { socketPath }), timeout: 5_000 });

    const search = new URLSearchParams();
    const blocking = block && { index: block.index, wait: `${block.waitMs}ms` };
    for (const [key, values] of Object.entries({ ...query, ...blocking })) {
      for (const value of [values ?? []].flat()) search.append(key, String(value));
    }
    const path = prefix + route.replace(/:(\w+)/g, (_, name: string) => encodeURIComponent(params?.[name] ?? ""));
    return (await this.#pool).request({
      method,
      body: body === undefined ? null : JSON.stringify(body),
      path: search.size === 0 ? path : `${path}?${search}`,
      headers: {
        ...headers,
        ...(body !== undefined && { "content-type": "application/json" }),
        ...(gzip && { "accept-encoding": "gzip" }),
        ...(credentials && { authorization: `Basic ${Buffer.from(credentials).toString("base64")}` }),
        ...(token && (tokenHeader ? { [tokenHeader]: token() } : { authorization: `Bearer ${token()}` })),
      },
      headersTimeout: 0,
      bodyTimeout: silenceMs ?? 0,
      signal,
    });
  }

  /** Apart from `request`, which grows old in a long poll and would then keep the answer's bytes from being collected. */
  async #receive<T>({ route }: Call, { statusCode, headers, body }: PoolAnswer, read: Read<T>): Promise<T> {
    try {
      const content = this.#decode(body, headers);
      if (statusCode !== 200 && statusCode !== 204) throw await readError(statusCode, content);
      const result = await read(content, headers);
      this.#meter?.request(this.#name, route, true);
      // undici frees a connection one turn of the event loop after its answer, and would meanwhile open another.
      await setImmediate();
      return result;
    } finally {
      body.on("error", () => {}).destroy();
    }
  }

  #decode(body: Readable, headers: IncomingHttpHeaders): AsyncIterable<Buffer> {
    const counted = this.#counted(body);
    if (headers["content-encoding"] !== "gzip") return counted;
    // Loaded late, since `ip` holds up a task's start and has no use for it.
    const { createGunzip } = process.getBuiltinModule("node:zlib");
    // Errors surface where the result is read.
    return pipeline(counted, createGunzip({ chunkSize: 2 ** 16 }), () => {});
  }

  async *#counted(body: AsyncIterable<Buffer>): AsyncIterable<Buffer> {
    for await (const chunk of body) {
      this.#meter?.received(this.#name, chunk.length);
      yield chunk;
    }
  }
}

async function readError(status: number, content: AsyncIterable<Buffer>): Promise<UpstreamError> {
  let bytes = Buffer.alloc(0);
  try {
    for await (const chunk of content) {
      bytes = Buffer.concat([bytes, chunk]);
      if (bytes.length >= MAX_ERROR_BYTES) break;
    }
  } catch {
    // The status is the answer, even if the connection is cut in the body.
  }
  const body = bytes.toString("utf8", 0, MAX_ERROR_BYTES);
  return new UpstreamError(`${status} ${body.slice(0, EXCERPT_LENGTH).replace(/\p{Cc}+/gu, " ")}`, status, { body });
}

/** The index header of a blocking query's answer. Without one, the answer is not from the API that we asked. */
export function indexIn(headers: IncomingHttpHeaders, name: string): number {
  const index = Number(headers[name] ?? Number.NaN);
  if (!Number.isSafeInteger(index) || index < 0) throw new Error(`the answer has no ${name} header`);
  return index;
}
