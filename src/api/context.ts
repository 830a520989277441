import type { HistoryStore } from "../history/store.ts";
import type { Finding } from "../model/finding.ts";
import type { Metrics } from "./metrics.ts";
import type { PolicyContext } from "./policies/context.ts";

/** What the routes are given. The feed is not among it: a route reads that through `request.view`. */
export interface ApiContext extends PolicyContext {
  metrics: Metrics;
  /** Absent or null when it is switched off. */
  history?: HistoryStore | null;
  replica: {
    readonly role: "starting" | "standby" | "writer";
    readonly region: string | null;
    readonly historyProblem: string | null;
  };
  version: string;
  /** Tries Nomad, Consul, Redis and the agents afresh, with the service's own settings. */
  checkSources(): Promise<Finding[]>;
}
