import type { ServerResponse } from "node:http";
import { z } from "zod";
import { parseDurationMs } from "../input/duration.ts";
import { HttpError } from "./errors.ts";

export const INDEX_HEADER = "x-allocwatch-index";
const DEFAULT_WAIT_MS = 60_000;
const MAX_WAIT_MS = 300_000;
/** Five times the largest load that the benchmark parks. */
const MAX_PARKED = 50_000;

export const indexParameter = z
  .string("is required, once")
  .regex(/^\d{1,16}$/, "must be an index from an earlier answer")
  .transform(Number);

/** The parameters of a blocking query. `wait` comes out in milliseconds. */
export const blockingParameters = {
  index: indexParameter.describe("Block until there is news after this index").optional(),
  wait: z
    .string("must be given once")
    .refine((text) => parseDurationMs(text) !== null, "must be a duration such as 30s or 2m")
    .transform((text) => Math.min(parseDurationMs(text) ?? 0, MAX_WAIT_MS))
    .describe("How long to block: 60s unless given, 5m at most")
    .default(DEFAULT_WAIT_MS),
};

/** For a blocking query whose answer has `stale`, which can change between two queries without moving the index. */
export const staleParameter = z
  .enum(["true", "false"], "must be true or false")
  .transform((text) => text === "true")
  .describe("With `index`: the `stale` that you last saw. The query does not block if it has changed since")
  .optional();

/** Starts listening for news, calls `wake` with it later, and returns the way to stop listening. */
export type Subscribe<T> = (wake: (news: T) => void) => () => void;

/** Joins the ways to stop several subscriptions into one. */
export function stopAll(...stops: (() => void)[]): () => void {
  return () => {
    for (const stop of stops) stop();
  };
}

/** Holds a server's blocked queries: bounded in number, and all released when the server stops. */
export class Parking {
  readonly #parked = new Set<() => void>();
  readonly #shutdown: AbortSignal;
  readonly #limit: number;

  constructor(shutdown: AbortSignal, limit = MAX_PARKED) {
    this.#shutdown = shutdown;
    this.#limit = limit;
    shutdown.addEventListener("abort", () => {
      for (const release of this.#parked) release();
    });
  }

  get size(): number {
    return this.#parked.size;
  }

  /** Whether to stop waiting for good, because the client has left or the server is stopping. */
  over(response: ServerResponse): boolean {
    return response.closed || this.#shutdown.aborted;
  }

  /** Resolves with the news, or with undefined when the time is up or the wait is `over`. */
  async park<T>(response: ServerResponse, waitMs: number, subscribe: Subscribe<T>): Promise<T | undefined> {
    if (waitMs <= 0 || this.over(response)) return undefined;
    if (this.#parked.size >= this.#limit) {
      throw new HttpError(429, "too_many_queries", `${this.#limit} queries are blocked already; try another replica`);
    }
    return new Promise((resolve) => {
      const wake = (news?: T): void => {
        clearTimeout(timer);
        unsubscribe();
        response.off("close", release);
        this.#parked.delete(release);
        resolve(news);
      };
      const release = (): void => wake();
      const timer = setTimeout(release, waitMs);
      const unsubscribe = subscribe(wake);
      response.on("close", release);
      this.#parked.add(release);
    });
  }
}
