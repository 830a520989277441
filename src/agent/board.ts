import type { AgentReport } from "../model/agent-report.ts";
import { nextIndex } from "../model/message.ts";

/** Holds the current report. Its index moves only when its content does. */
export class Board {
  /** Null until every probe has had its first try. */
  report: AgentReport | null = null;
  #content = "";
  readonly #listeners = new Set<(report: AgentReport) => void>();

  publish(findings: Omit<AgentReport, "index">): void {
    const content = JSON.stringify(findings);
    if (content === this.#content) return;
    this.#content = content;
    const report = { index: nextIndex(this.report?.index ?? 0), ...findings };
    this.report = report;
    for (const listener of this.#listeners) listener(report);
  }

  subscribe(listener: (report: AgentReport) => void): () => void {
    this.#listeners.add(listener);
    return () => this.#listeners.delete(listener);
  }
}
