import type { ServerResponse } from "node:http";
import { type Parking, type Subscribe, stopAll } from "../../http/parking.ts";
import type { Grant } from "../access/grant.ts";
import type { Quota } from "./quota.ts";

/** A reader that takes nothing of what we have written for this long is cut off. It can resume where it was. */
const SLOW_READER_MS = 30_000;

/** Parks one request until there is news, and knows when it should wait no more. */
export class Waiter {
  readonly #parking: Parking;
  readonly #grant: Grant;
  readonly #response: ServerResponse;
  readonly #quotas: Quota[];

  /** While it is parked, the request takes a place in each of `quotas`. */
  constructor(parking: Parking, grant: Grant, response: ServerResponse, quotas: Quota[]) {
    this.#parking = parking;
    this.#grant = grant;
    this.#response = response;
    this.#quotas = quotas;
  }

  /** Whether to stop waiting for good, because the client has left or the server is stopping. */
  get over(): boolean {
    return this.#parking.over(this.#response);
  }

  /** Resolves with the news, or with undefined when the time is up or the wait is `over`. Throws if the grant lapses. */
  async park<T>(waitMs: number, subscribe: Subscribe<T>): Promise<T | undefined> {
    this.#grant.requireValid();
    const releases: (() => void)[] = [];
    try {
      if (waitMs > 0) for (const quota of this.#quotas) releases.push(quota.take());
      const news = await this.#parking.park<T | undefined>(this.#response, waitMs, (wake) =>
        stopAll(
          subscribe(wake),
          this.#grant.onLapse(() => wake(undefined)),
        ),
      );
      this.#grant.requireValid();
      return news;
    } finally {
      for (const release of releases) release();
    }
  }

  /** For a route that streams: waits until the client has taken what was written. False if the stream should end. */
  async drained(): Promise<boolean> {
    const drained = await this.park<true>(SLOW_READER_MS, (wake) => {
      const onDrain = (): void => wake(true);
      this.#response.once("drain", onDrain);
      return () => this.#response.off("drain", onDrain);
    });
    return drained ?? false;
  }
}
