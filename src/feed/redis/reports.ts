import { parseJson } from "../../model/stored.ts";
import { REPORT_LIFE_MS, type Report, type Reports } from "../reports.ts";
import { Script } from "./scripts.ts";
import type { StoredFeed } from "./stored.ts";

const REPORTS = new Script("reports");

type Reply = [cursor: string, ...reports: [nodeId: string, ageMs: number, json: string][]];

/** The nodes' reports, in one hash for each kind. */
export class RedisReports implements Reports {
  readonly #stored: StoredFeed;

  constructor(stored: StoredFeed) {
    this.#stored = stored;
  }

  async put(kind: string, nodeId: string, value: unknown): Promise<void> {
    await this.#run(kind, ["put", nodeId, JSON.stringify(value)]);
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

  async #run(kind: string, args: string[]): Promise<{ cursor: string; reports: [string, Report][] }> {
    const { connection, keys } = this.#stored;
    const reply = await REPORTS.run(connection, [`${keys.reports}:${kind}`], [REPORT_LIFE_MS, ...args]);
    const [cursor, ...rows] = reply as Reply;
    const reports = rows.map(([nodeId, ageMs, json]): [string, Report] => [nodeId, { value: parseJson(json), ageMs }]);
    return { cursor, reports: reports.filter(([, { value }]) => value !== undefined) };
  }
}
