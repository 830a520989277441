import { pause } from "../loop/pause.ts";
import { MultiMap } from "../util/multimap.ts";

/** What a node last reported. */
export interface Report {
  value: unknown;
  /** Measured by the clock that stamped it, so replicas whose clocks differ agree on it. */
  ageMs: number;
}

/**
 * The latest report of each kind from each node. A node sends it to whichever replica it reaches, and every replica can
 * read it. Reports are outside the feed: they have no index, and wake no reader of it.
 */
export interface Reports {
  put(kind: string, nodeId: string, value: unknown): Promise<void>;
  get(kind: string, nodeId: string): Promise<Report | null>;
  /** By node ID. */
  all(kind: string): Promise<Map<string, Report>>;
  /** Hands over every report there is, and then each as it arrives, until the signal aborts. One may come twice. */
  follow(kind: string, hear: Hear, signal: AbortSignal): Promise<void>;
}

export type Hear = (nodeId: string, report: Report) => void;

/** Nodes come and go, so the report of one that has been silent for this long is forgotten. */
export const REPORT_LIFE_MS = 3_600_000;

export class MemoryReports implements Reports {
  /** Each kind's reports are in the order of their arrival. */
  readonly #kinds = new Map<string, Map<string, { value: unknown; atMs: number }>>();
  readonly #followers = new MultiMap<Hear>();

  async put(kind: string, nodeId: string, value: unknown): Promise<void> {
    const reports = this.#living(kind);
    reports.delete(nodeId);
    reports.set(nodeId, { value, atMs: performance.now() });
    for (const hear of this.#followers.get(kind)) hear(nodeId, { value, ageMs: 0 });
  }

  async get(kind: string, nodeId: string): Promise<Report | null> {
    const report = this.#living(kind).get(nodeId);
    return report === undefined ? null : aged(report);
  }

  async all(kind: string): Promise<Map<string, Report>> {
    return new Map(Array.from(this.#living(kind), ([nodeId, report]) => [nodeId, aged(report)]));
  }

  async follow(kind: string, hear: Hear, signal: AbortSignal): Promise<void> {
    for (const [nodeId, report] of this.#living(kind)) hear(nodeId, aged(report));
    this.#followers.add(kind, hear);
    await pause(Number.POSITIVE_INFINITY, signal);
    this.#followers.delete(kind, hear);
  }

  #living(kind: string): Map<string, { value: unknown; atMs: number }> {
    const reports = this.#kinds.get(kind) ?? new Map<string, { value: unknown; atMs: number }>();
    this.#kinds.set(kind, reports);
    for (const [nodeId, report] of reports) {
      if (aged(report).ageMs <= REPORT_LIFE_MS) break;
      reports.delete(nodeId);
    }
    return reports;
  }
}

function aged({ value, atMs }: { value: unknown; atMs: number }): Report {
  return { value, ageMs: performance.now() - atMs };
}
