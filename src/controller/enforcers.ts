import type { Logger } from "pino";
import { pause } from "../loop/pause.ts";
import { workloadIp } from "../model/ip.ts";
import { compareText } from "../model/record.ts";
import { REPORT_EVERY_MS } from "../protocol/enforcement-report.ts";
import { sameJson } from "../util/same-json.ts";
import type { Agent, Agents } from "./agents.ts";
import type { SharedReport } from "./reports.ts";
import { ENFORCERS, type EnforcerRow, readTable, type TableWriter } from "./tables.ts";

const TICK_MS = 1_000;
/** A tick that comes this late means that it is we who were frozen. */
const FROZEN_MS = 5_000;
/** The first table waits at most this long for the feed, which on a busy cluster may never be quite level. */
const FIRST_TABLE_MS = 60_000;
/** A node guards at most this many classes only to name whom they deny, and each for this long. */
const DENIED_BY = { most: 32, ms: 86_400_000 };

export interface EnforcersContext {
  agents: Agents;
  /** How long an agent may go without a report before it counts as silent. */
  timeoutMs: number;
  log: Logger;
  /** Whether reports can reach us. While they cannot, no agent is to blame. */
  canHear(): boolean;
  /** Takes the policies that an agent remembers. */
  recall(remembered: string[]): void;
  /** Whether the policies are settled enough for a node that is new to us to be given rules. */
  mayAdmit(): boolean;
  silenceChanged(nodeId: string, silent: boolean): void;
}

/**
 * The writer's table of enforcers, made from the agents' reports. A node is given rules once it has a row there. This is
 * the one place that judges whether an agent is silent: all else reads the row.
 */
export class Enforcers {
  readonly #writer: TableWriter;
  readonly #context: EnforcersContext;
  #rows = new Map<string, EnforcerRow>();
  /** The rows of nodes that are new to us, until the policies that they remember have been looked into. */
  readonly #applicants = new Map<string, EnforcerRow>();
  /** The nodes whose agents the last writer has heard from and that have no row, each with whether it is silent. */
  readonly #expected = new Map<string, boolean>();
  #hasTable = false;
  /** The nodes that Nomad lists, each with whether it is down. */
  #nodes: Map<string, boolean> | null = null;
  /** When each `deniedBy` was added, by node and class. */
  readonly #deniedAtMs = new Map<string, number>();
  #startedMs = performance.now();
  #listeningSinceMs = 0;
  #publishing = false;

  constructor(writer: TableWriter, context: EnforcersContext) {
    this.#writer = writer;
    this.#context = context;
  }

  /** The feed has addresses from this node's agent, so the agent must report, even if it has never enforced. */
  expect(nodeId: string): void {
    this.#expected.set(nodeId, false);
  }

  setNodes(nodes: Map<string, boolean>): void {
    this.#nodes = nodes;
    for (const [id, { state }] of this.#rows) if (state !== "enforcing" && !nodes.has(id)) this.#rows.delete(id);
    this.publish();
  }

  /** Without the last writer's policies its enforcers are not taken over, so that each is asked what it remembers. */
  async run(inherit: boolean, signal: AbortSignal): Promise<void> {
    const { agents } = this.#context;
    const inherited = inherit ? readTable(this.#writer, ENFORCERS) : null;
    this.#rows = inherited ?? new Map();
    this.#hasTable = inherited !== null;
    this.#startedMs = performance.now();
    this.#listeningSinceMs = this.#startedMs;
    for (const [id, { state }] of this.#rows) if (state === "silent") this.#context.silenceChanged(id, true);
    for (const [nodeId, agent] of agents.all) if (agent.report !== null) this.#hear(nodeId, agent, agent.report);
    const stop = agents.listen((nodeId, agent, report) => this.#hear(nodeId, agent, report));
    for (let tickedMs = performance.now(); !signal.aborted; tickedMs = performance.now()) {
      await pause(TICK_MS, signal);
      const now = performance.now();
      if (now - tickedMs > FROZEN_MS || !this.#context.canHear()) this.#listeningSinceMs = now;
      if (!signal.aborted) this.#tick(now);
    }
    stop();
  }

  /** A first table that lacked some node would take its allocations out of every set, and cut their connections. */
  publish(): void {
    if (this.#context.mayAdmit()) {
      for (const [id, row] of this.#applicants) this.#set(id, row);
      this.#applicants.clear();
      this.#hasTable ||= this.#allHadTime() && !this.#awaitsAddresses();
    }
    if (this.#hasTable) this.#writer.setTable(ENFORCERS.name, this.#rows);
  }

  #allHadTime(): boolean {
    if (performance.now() - this.#startedMs >= REPORT_EVERY_MS) return true;
    return this.#nodes !== null && [...this.#nodes].every(([id, down]) => down || this.#reported(id) !== undefined);
  }

  /** The first rules would cut off a container whose address its agent has told, and the feed does not have yet. */
  #awaitsAddresses(): boolean {
    return this.#writer.backlog > 0 && performance.now() - this.#startedMs < FIRST_TABLE_MS;
  }

  #reported(nodeId: string): EnforcerRow | undefined {
    const row = this.#rows.get(nodeId);
    return row?.recalled ? undefined : row;
  }

  #hear(nodeId: string, { heardMs }: Agent, report: SharedReport): void {
    if (this.#expected.get(nodeId)) this.#context.silenceChanged(nodeId, false);
    this.#expected.delete(nodeId);
    const old = this.#reported(nodeId);
    const row: EnforcerRow = {
      state: report.enforcing ? "enforcing" : "off",
      gate: report.gate,
      addresses: [...new Set(report.addresses.flatMap((ip) => workloadIp(ip) ?? []))].sort(compareText),
      unenforced: report.unenforced.toSorted((a, b) => compareText(a.id, b.id)),
      ...(report.hostNetwork && { hostNetwork: report.hostNetwork }),
      ...(old?.deniedBy && { deniedBy: old.deniedBy }),
    };
    // A node whose agent hangs cannot say that it enforces. The others remember that it does.
    for (const { id, addresses } of this.#hasTable ? [] : (report.nodes ?? [])) {
      if (!this.#rows.has(id))
        this.#set(id, { state: "enforcing", gate: false, addresses, unenforced: [], recalled: true });
    }
    if (old === undefined) {
      // Without its policies, the answer to this report has asked for them.
      if (report.enforcing && report.policies === undefined && !this.#applicants.has(nodeId)) return;
      this.#context.recall(report.policies ?? []);
      this.#applicants.set(nodeId, row);
      this.#publishSoon();
      return;
    }
    // A report from before our time does not bring a silent node back.
    if (old.state === "silent" && report.enforcing && performance.now() - heardMs > this.#context.timeoutMs) return;
    this.#set(nodeId, row);
    for (const { nodeId: id, classId } of report.unguarded ?? []) {
      const sender = this.#rows.get(id);
      const deniedBy = sender?.deniedBy ?? [];
      if (sender === undefined || deniedBy.includes(classId) || deniedBy.length >= DENIED_BY.most) continue;
      this.#deniedAtMs.set(`${id} ${classId}`, performance.now());
      this.#set(id, { ...sender, deniedBy: [...deniedBy, classId] });
    }
  }

  #tick(now: number): void {
    const { agents, timeoutMs, log } = this.#context;
    for (const [id, row] of this.#rows) {
      const isRecent = (classId: string): boolean =>
        now - (this.#deniedAtMs.get(`${id} ${classId}`) ?? this.#startedMs) < DENIED_BY.ms;
      if (row.deniedBy?.every(isRecent) === false) this.#set(id, { ...row, deniedBy: row.deniedBy.filter(isRecent) });
      else if (row.state === "enforcing" && now - Math.max(agents.of(id).heardMs, this.#listeningSinceMs) > timeoutMs) {
        log.warn(
          { node: id },
          "an enforcing agent is silent: its rules stay, and its new allocations are allowed nothing",
        );
        this.#set(id, { ...row, state: "silent", allocations: this.#writer.idsOnNode(id).sort(compareText) });
      }
    }
    for (const [id, silent] of this.#expected) {
      if (this.#rows.has(id)) this.#expected.delete(id);
      else if (!silent && now - this.#listeningSinceMs > timeoutMs) {
        this.#expected.set(id, true);
        this.#context.silenceChanged(id, true);
      }
    }
    for (const [key, atMs] of this.#deniedAtMs) if (now - atMs >= DENIED_BY.ms) this.#deniedAtMs.delete(key);
    if (!this.#hasTable) this.publish();
  }

  #set(nodeId: string, row: EnforcerRow): void {
    const old = this.#rows.get(nodeId);
    if (sameJson(old, row)) return;
    this.#rows.set(nodeId, row);
    if ((old?.state === "silent") !== (row.state === "silent"))
      this.#context.silenceChanged(nodeId, row.state === "silent");
    this.#publishSoon();
  }

  /** A thousand agents can report at once, and one table serves them all. */
  #publishSoon(): void {
    if (this.#publishing) return;
    this.#publishing = true;
    setImmediate(() => {
      this.#publishing = false;
      this.publish();
    });
  }
}
