import { setImmediate, setTimeout } from "node:timers/promises";
import { pause } from "../../loop/pause.ts";
import { Retries } from "../../loop/retries.ts";
import { Slices } from "../../loop/slices.ts";
import { type Hear, REPORT_LIFE_MS, type Reports } from "../reports.ts";
import { StoreError } from "../store.ts";
import { RedisConnection, type Script } from "./connection.ts";
import type { StoredFeed } from "./stored.ts";
import type { RedisTarget } from "./url.ts";

/** Well within the time after which a command counts as lost. */
const BLOCK_MS = 1_000;
/** How many reports a follower reads in one call. */
const PAGE = 200;
/** A call to Redis costs more than the reports in it, and each replica's follower makes two more. So calls are spaced. */
const PUT_EVERY_MS = 10;

interface PendingWrite {
  args: string[];
  sent: Promise<unknown>;
}

type Row = [nodeId: string, ageMs: number, json: string];
type Reply = [cursor: string, ...rows: Row[]];

/** The nodes' reports, in one hash for each kind. */
export class RedisReports implements Reports {
  readonly #stored: StoredFeed;
  readonly #target: RedisTarget;
  readonly #script: Script;
  /** By kind. */
  readonly #unsent = new Map<string, PendingWrite>();
  #nextPutMs = 0;

  constructor(stored: StoredFeed, target: RedisTarget) {
    this.#target = target;
    this.#stored = stored;
    this.#script = stored.connection.script("reports");
  }

  async put(kind: string, nodeId: string, value: unknown): Promise<void> {
    const batch = this.#unsent.get(kind) ?? this.#startBatch(kind);
    batch.args.push(nodeId, JSON.stringify(value));
    await batch.sent;
  }

  /** A thousand agents confirm a change at about the same time. Their reports share calls, and one alone goes at once. */
  #startBatch(kind: string): PendingWrite {
    const args = ["put"];
    const restMs = this.#nextPutMs - performance.now();
    const sent = (restMs > 0 ? setTimeout(restMs) : setImmediate()).then(() => {
      this.#nextPutMs = performance.now() + PUT_EVERY_MS;
      this.#unsent.delete(kind);
      return this.#run(kind, args);
    });
    this.#unsent.set(kind, { args, sent });
    return { args, sent };
  }

  async #scan(kind: string, hear: Hear): Promise<void> {
    let cursor = "0";
    do {
      const [next, ...rows] = await this.#run(kind, ["scan", cursor]);
      await handOver(rows, hear);
      cursor = next;
    } while (cursor !== "0");
  }

  async follow(kind: string, hear: Hear, signal: AbortSignal): Promise<void> {
    // A blocking read needs a connection of its own. Closing it ends the read.
    const connection = new RedisConnection(this.#target);
    const close = (): void => connection.close();
    signal.addEventListener("abort", close);
    try {
      await connection.settled(signal);
      const retries = new Retries(1_000);
      while (!signal.aborted) {
        await this.#followUntilFailure(connection, kind, hear).catch((error: unknown) => {
          if (!(error instanceof StoreError)) throw error;
        });
        retries.failed();
        await pause(retries.waitMs, signal);
      }
    } finally {
      signal.removeEventListener("abort", close);
      close();
    }
  }

  async #followUntilFailure(connection: RedisConnection, kind: string, hear: Hear): Promise<never> {
    const [, arrivals] = this.#keys(kind);
    const [newest] = await connection.use((redis) => redis.xrevrange(arrivals, "+", "-", "COUNT", 1));
    let reached = newest?.[0] ?? "0";
    await this.#scan(kind, hear);
    for (;;) {
      const reply = await connection.use((redis) =>
        redis.xread("COUNT", PAGE, "BLOCK", BLOCK_MS, "STREAMS", arrivals, reached),
      );
      const entries = reply?.[0]?.[1] ?? [];
      reached = entries.at(-1)?.[0] ?? reached;
      const nodeIds = new Set(entries.flatMap(([, [, nodeId]]) => nodeId ?? []));
      if (nodeIds.size === 0) continue;
      const [, ...rows] = await this.#run(kind, ["get", ...nodeIds]);
      await handOver(rows, hear);
    }
  }

  #keys(kind: string): [reports: string, arrivals: string] {
    const key = `${this.#stored.keys.reports}:${kind}`;
    return [key, `${key}:arrivals`];
  }

  async #run(kind: string, args: string[]): Promise<Reply> {
    return (await this.#script(this.#keys(kind), [REPORT_LIFE_MS, ...args])) as Reply;
  }
}

/** What a node observes takes milliseconds to file, so a page of that is heard in slices. */
function handOver(rows: Row[], hear: Hear): Promise<void> {
  return new Slices().each(rows, ([nodeId, ageMs, json]) => hear(nodeId, { json, ageMs }));
}
