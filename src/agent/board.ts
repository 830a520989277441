import type { AgentReport } from "../model/agent-report.ts";
import { Latest } from "./latest.ts";

export class Board extends Latest<AgentReport> {
  publish(report: AgentReport): void {
    this.set(report);
  }
}
