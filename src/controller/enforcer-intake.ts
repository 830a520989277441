import { isDeepStrictEqual } from "node:util";
import type { Logger } from "pino";
import type { Report, Reports } from "../feed/reports.ts";
import { pause } from "../loop/pause.ts";
import {
  type Enforcer,
  enforcerReportSchema,
  enforcerSchema,
  REPORTS,
  readRows,
  receiverOf,
  TABLES,
} from "../policy/rows.ts";
import { REPORT_EVERY_MS } from "../protocol/enforcement-report.ts";
import type { ClusterNode } from "../sources/contract.ts";
import type { Ledger } from "../watcher/ledger.ts";

/** With no word from any agent for this long, it is we who were deaf: frozen, cut off or without Redis. */
const DEAF_MS = 1.5 * REPORT_EVERY_MS;

interface Context {
  reports: Reports;
  timeoutMs: number;
  log: Logger;
  /** Takes the policies that an agent remembers. */
  recall(remembered: string[]): void;
  /** Whether the policies are settled enough for a node that is new to us to be given rules. */
  mayAdmit(): boolean;
}

/** Turns the agents' reports into the feed's table of enforcers. A node is given rules once it has a row there. */
export class EnforcerIntake {
  readonly #ledger: Ledger;
  readonly #context: Context;
  #rows = new Map<string, Enforcer>();
  /** The nodes that are in the published table; null until there is one. */
  #admitted: Set<string> | null = null;
  #nodes: ClusterNode[] | null = null;
  readonly #heardAt = new Map<string, number>();
  #lastHeardAt = Number.NEGATIVE_INFINITY;
  #listeningSince = 0;
  #allHadTime = false;

  constructor(ledger: Ledger, context: Context) {
    this.#ledger = ledger;
    this.#context = context;
  }

  setNodes(nodes: ClusterNode[]): void {
    this.#nodes = nodes;
    const ids = new Set(nodes.map(({ node }) => node.id));
    for (const [id, { state }] of this.#rows) {
      if (state === "enforcing" || ids.has(id)) continue;
      this.#rows.delete(id);
      this.#heardAt.delete(id);
    }
    this.publish();
  }

  /** Without the last writer's policies its enforcers are not taken over, so that each is asked what it remembers. */
  async run(inherit: boolean, signal: AbortSignal): Promise<void> {
    const inherited = inherit ? readRows(this.#ledger.table(TABLES.enforcers), enforcerSchema) : null;
    this.#rows = inherited ?? new Map();
    this.#admitted = inherited && new Set(inherited.keys());
    await Promise.all([
      this.#context.reports.follow(REPORTS.enforcer, (nodeId, report) => this.#hear(nodeId, report), signal),
      pause(REPORT_EVERY_MS, signal).then(() => {
        this.#allHadTime = true;
        if (!signal.aborted) this.publish();
      }),
    ]);
  }

  /** A first table that lacked some node would take the rights from its allocations, and cut their connections. */
  publish(): void {
    if (this.#context.mayAdmit()) {
      const allHeard = this.#nodes?.every(({ node, down }) => down || this.#rows.has(node.id)) ?? false;
      if (this.#admitted !== null || allHeard || this.#allHadTime) this.#admitted = new Set(this.#rows.keys());
    }
    const admitted = this.#admitted;
    if (admitted === null) return;
    this.#ledger.setTable(TABLES.enforcers, new Map([...this.#rows].filter(([id]) => admitted.has(id))));
  }

  #hear(nodeId: string, { value, ageMs }: Report): void {
    const report = enforcerReportSchema.safeParse(value).data;
    if (report === undefined) return;
    const { knocks, remembered, ...row } = report;
    const now = performance.now();
    if (now - this.#lastHeardAt > DEAF_MS) this.#listeningSince = now;
    this.#lastHeardAt = now;
    this.#heardAt.set(nodeId, now - ageMs);

    const old = this.#rows.get(nodeId);
    if (!this.#admitted?.has(nodeId)) this.#context.recall(remembered);
    // A report from before our time does not bring a silent node back.
    const late = row.state === "enforcing" && ageMs > this.#context.timeoutMs;
    let changed = this.#set(nodeId, { ...row, state: late ? (old?.state ?? "silent") : row.state, knockedAt: [] });

    for (const { node, receiver } of knocks) {
      const sender = this.#rows.get(node);
      if (sender === undefined || sender.knockedAt.includes(receiver)) continue;
      if (sender.guards.some((key) => receiverOf(key) === receiver)) continue;
      changed = this.#set(node, { ...sender, knockedAt: [...sender.knockedAt, receiver] }) || changed;
    }
    // Silence is judged only when another agent gets through, so that an outage on our side silences nobody.
    for (const [id, other] of this.#rows) {
      const silentMs = now - Math.max(this.#heardAt.get(id) ?? 0, this.#listeningSince);
      if (other.state !== "enforcing" || silentMs <= this.#context.timeoutMs) continue;
      this.#context.log.warn({ node: id }, "an enforcing agent is silent: its allocations lose their rights as peers");
      changed = this.#set(id, { ...other, state: "silent" }) || changed;
    }
    if (changed) this.publish();
  }

  #set(nodeId: string, row: Enforcer): boolean {
    if (isDeepStrictEqual(this.#rows.get(nodeId), row)) return false;
    this.#rows.set(nodeId, row);
    return true;
  }
}
