import { pause } from "../loop/pause.ts";
import { MultiMap } from "../util/multimap.ts";

/** What a node last reported. */
export interface Report {
  /** What was put. Most reports repeat the last, and need not be parsed. */
  json: string;
  /** Measured by the clock that stamped it, so replicas whose clocks differ agree on it. */
  ageMs: number;
}

/**
 * The latest report of each kind from each node. A node sends it to whichever replica it reaches, and every replica can
 * read it. Reports are outside the feed: they have no index, and wake no reader of it.
 */
export interface Reports {
  put(kind: string, nodeId: string, value: unknown): Promise<void>;
  /** Hands over every report there is, and then each as it arrives, until the signal aborts. One may come twice. */
  follow(kind: string, hear: Hear, signal: AbortSignal): Promise<void>;
}

export type Hear = (nodeId: string, report: Report) => void;

/** Nodes come and go, so the report of one that has been silent for this long is forgotten. */
export const REPORT_LIFE_MS = 3_600_000;

interface Held {
  json: string;
  atMs: number;
}

export class MemoryReports implements Reports {
  /** Each kind's reports are in the order of their arrival. */
  readonly #kinds = new Map<string, Map<string, Held>>();
  readonly #followers = new MultiMap<Hear>();

  async put(kind: string, nodeId: string, value: unknown): Promise<void> {
    const reports = this.#living(kind);
    const json = JSON.stringify(value);
    reports.delete(nodeId);
    reports.set(nodeId, { json, atMs: performance.now() });
    for (const hear of this.#followers.get(kind)) hear(nodeId, { json, ageMs: 0 });
  }

  async follow(kind: string, hear: Hear, signal: AbortSignal): Promise<void> {
    for (const [nodeId, report] of this.#living(kind)) hear(nodeId, aged(report));
    this.#followers.add(kind, hear);
    await pause(Number.POSITIVE_INFINITY, signal);
    this.#followers.delete(kind, hear);
  }

  #living(kind: string): Map<string, Held> {
    const reports = this.#kinds.get(kind) ?? new Map<string, Held>();
    this.#kinds.set(kind, reports);
    for (const [nodeId, report] of reports) {
      if (aged(report).ageMs <= REPORT_LIFE_MS) break;
      reports.delete(nodeId);
    }
    return reports;
  }
}

function aged({ json, atMs }: Held): Report {
  return { json, ageMs: performance.now() - atMs };
}
