import { setImmediate } from "node:timers/promises";
import { pause } from "../../loop/pause.ts";
import { Retries } from "../../loop/retries.ts";
import { parseJson } from "../../model/stored.ts";
import { type Hear, REPORT_LIFE_MS, type Report, type Reports } from "../reports.ts";
import { StoreError } from "../store.ts";
import { RedisConnection, type Script } from "./connection.ts";
import type { StoredFeed } from "./stored.ts";
import type { RedisTarget } from "./url.ts";

/** Well within the time after which a command counts as lost. */
const BLOCK_MS = 1_000;
/** How many reports a follower reads in one call. */
const PAGE = 200;

interface Batch {
  args: string[];
  sent: Promise<unknown>;
}

type Reply = [cursor: string, ...reports: [nodeId: string, ageMs: number, json: string][]];

/** The nodes' reports, in one hash for each kind. */
export class RedisReports implements Reports {
  readonly #stored: StoredFeed;
  readonly #target: RedisTarget;
  readonly #script: Script;
  /** By kind. */
  readonly #unsent = new Map<string, Batch>();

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

  /** A thousand agents confirm a change at about the same time. The reports of one turn go in one call. */
  #startBatch(kind: string): Batch {
    const args = ["put"];
    const sent = setImmediate().then(() => {
      this.#unsent.delete(kind);
      return this.#run(kind, args);
    });
    this.#unsent.set(kind, { args, sent });
    return { args, sent };
  }

  async get(kind: string, nodeId: string): Promise<Report | null> {
    const { reports } = await this.#run(kind, ["get", nodeId]);
    return reports[0]?.[1] ?? null;
  }

  async all(kind: string): Promise<Map<string, Report>> {
    const all = new Map<string, Report>();
    let cursor = "0";
    do {
      const page = await this.#run(kind, ["scan", cursor]);
      for (const [nodeId, report] of page.reports) all.set(nodeId, report);
      cursor = page.cursor;
    } while (cursor !== "0");
    return all;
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
    for (const [nodeId, report] of await this.all(kind)) hear(nodeId, report);
    for (;;) {
      const reply = await connection.use((redis) =>
        redis.xread("COUNT", PAGE, "BLOCK", BLOCK_MS, "STREAMS", arrivals, reached),
      );
      const entries = reply?.[0]?.[1] ?? [];
      reached = entries.at(-1)?.[0] ?? reached;
      const nodeIds = new Set(entries.flatMap(([, [, nodeId]]) => nodeId ?? []));
      if (nodeIds.size === 0) continue;
      for (const [nodeId, report] of (await this.#run(kind, ["get", ...nodeIds])).reports) hear(nodeId, report);
    }
  }

  #keys(kind: string): [reports: string, arrivals: string] {
    const key = `${this.#stored.keys.reports}:${kind}`;
    return [key, `${key}:arrivals`];
  }

  async #run(kind: string, args: string[]): Promise<{ cursor: string; reports: [string, Report][] }> {
    const reply = await this.#script(this.#keys(kind), [REPORT_LIFE_MS, ...args]);
    const [cursor, ...rows] = reply as Reply;
    const reports = rows.map(([nodeId, ageMs, json]): [string, Report] => [nodeId, { value: parseJson(json), ageMs }]);
    return { cursor, reports: reports.filter(([, { value }]) => value !== undefined) };
  }
}
