import type { Report, Reports } from "../feed/reports.ts";
import { parseJson } from "../model/stored.ts";
import type { Concerned } from "./changes.ts";
import { REPORTS, type SharedReport, sharedReportSchema } from "./reports.ts";

/** All that one replica knows of one node's agent. `…At` is an index of the feed, and `…Ms` is on the monotonic clock. */
export interface Agent {
  /** Null until it has reported, to any replica. */
  report: SharedReport | null;
  heardMs: number;
  /** The last change to its rules. */
  concernedAt: number;
  /** The last such change that a policy or another agent made, rather than an allocation. */
  policyAt: number;
  /** The last change that may have taken a guard from it. */
  guardsChangedAt: number;
  /** Since when it has had a change to confirm, and has confirmed nothing. Null while it has confirmed all. */
  owingSinceMs: number | null;
}

export type HearAgent = (nodeId: string, agent: Agent, report: SharedReport) => void;

/** What each agent has confirmed, and what it has been asked to. Whether it is silent is judged in enforcers.ts. */
export class Agents {
  readonly #reports: Reports;
  readonly #agents = new Map<string, Agent>();
  readonly #listeners = new Set<HearAgent>();
  /** Where our knowledge begins. Any node's rules may have changed at any index up to here. */
  #loadedAt = 0;

  constructor(reports: Reports) {
    this.#reports = reports;
  }

  get all(): Iterable<[nodeId: string, agent: Agent]> {
    return this.#agents;
  }

  of(nodeId: string): Agent {
    let agent = this.#agents.get(nodeId);
    if (agent === undefined) {
      const [at, now] = [this.#loadedAt, performance.now()];
      agent = { report: null, heardMs: now, concernedAt: at, policyAt: at, guardsChangedAt: at, owingSinceMs: now };
      this.#agents.set(nodeId, agent);
    }
    return agent;
  }

  forget(nodeId: string): void {
    this.#agents.delete(nodeId);
  }

  /** Calls `hear` with each report, until the returned function is called. */
  listen(hear: HearAgent): () => void {
    this.#listeners.add(hear);
    return () => this.#listeners.delete(hear);
  }

  loaded(index: number): void {
    this.#loadedAt = index;
    for (const agent of this.#agents.values()) {
      Object.assign(agent, { concernedAt: index, policyAt: index, guardsChangedAt: index });
      agent.owingSinceMs ??= performance.now();
    }
  }

  concern({ all, guardsChanged }: Concerned, index: number, { byPolicy }: { byPolicy: boolean }): void {
    const now = performance.now();
    for (const host of all) {
      const agent = this.of(host.id);
      agent.concernedAt = index;
      agent.owingSinceMs ??= now;
      if (byPolicy) agent.policyAt = index;
      if (guardsChanged.has(host)) agent.guardsChangedAt = index;
    }
  }

  run(signal: AbortSignal): Promise<void> {
    return this.#reports.follow(REPORTS.agent, (nodeId, report) => this.#hear(nodeId, report), signal);
  }

  #hear(nodeId: string, { json, ageMs }: Report): void {
    const report = sharedReportSchema.safeParse(parseJson(json)).data;
    if (report === undefined) return;
    const agent = this.of(nodeId);
    const now = performance.now();
    if (report.index !== agent.report?.index)
      agent.owingSinceMs = (report.index ?? 0) >= agent.concernedAt ? null : now;
    agent.report = report;
    agent.heardMs = now - ageMs;
    for (const hear of this.#listeners) hear(nodeId, agent, report);
  }
}

/**
 * Whether an agent that has confirmed one index has the rules of another. It does if it is past it, and also if
 * nothing has concerned it since.
 */
export function hasRulesOf(agent: Agent, confirmed: number | null | undefined, index: number): boolean {
  return typeof confirmed === "number" && confirmed >= Math.min(index, agent.concernedAt);
}

/** Whether the agent has had a change to confirm for this long, and has made no progress. */
export function isOverdue({ owingSinceMs, report, concernedAt }: Agent, forMs: number): boolean {
  return (report?.index ?? 0) < concernedAt && performance.now() - (owingSinceMs ?? 0) >= forMs;
}
