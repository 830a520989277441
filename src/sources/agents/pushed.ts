import { pause } from "../../loop/pause.ts";
import { together } from "../../loop/together.ts";
import { REPORTS } from "../../policy/rows.ts";
import { agentReportSchema } from "../../protocol/agent-report.ts";
import { REPORT_EVERY_MS } from "../../protocol/enforcement-report.ts";
import { describeError } from "../../util/errors.ts";
import type { ClusterNode, Source, SourceContext } from "../contract.ts";
import { Monitor } from "../monitor.ts";
import { type AgentSink, deliver } from "./report.ts";

/** Where the replicas leave what the agents have sent them. */
export interface Inbox {
  follow(
    kind: string,
    hear: (nodeId: string, report: { value: unknown; ageMs: number }) => void,
    signal: AbortSignal,
  ): Promise<void>;
}

export interface PushedSink extends AgentSink {
  /** The node's agent has said that it will send no more. */
  withdrawn(nodeId: string): void;
}

/** Two reports may be lost before an agent counts as silent. */
const SILENT_MS = 3 * REPORT_EVERY_MS;

interface Sender {
  /** Its latest report, as it was sent. */
  value: unknown;
  heardAt: number;
  silent: boolean;
}

/**
 * Takes the reports that enforcing agents send, for a service that has no `--agent-url` to ask them at. A node that
 * has never sent one is not waited for.
 */
export class PushedAgentSource implements Source {
  readonly monitor: Monitor;
  readonly #inbox: Inbox;
  readonly #sink: PushedSink;
  readonly #senders = new Map<string, Sender>();
  /** The names of the nodes that are not down. */
  #names = new Map<string, string>();

  constructor(inbox: Inbox, sink: PushedSink, context: SourceContext) {
    this.#inbox = inbox;
    this.#sink = sink;
    this.monitor = new Monitor("agents", context.log, context.statusChanged);
  }

  /** The last writer heard from this node's agent, so the node is stale unless we do too. */
  expect(nodeId: string): void {
    this.#sender(nodeId, performance.now());
  }

  setNodes(nodes: ClusterNode[]): void {
    const before = this.#names;
    this.#names = new Map(nodes.filter(({ down }) => !down).map(({ node }) => [node.id, node.name]));
    for (const [id, sender] of this.#senders) {
      if (this.#names.has(id) && !before.has(id)) this.#judge(id, sender);
      else if (!this.#names.has(id)) this.monitor.forget(id);
    }
  }

  run(signal: AbortSignal): Promise<void> {
    return together(signal, [
      (scope) =>
        this.#inbox.follow(REPORTS.observed, (id, { value, ageMs }) => this.#observed(id, value, ageMs), scope),
      // An agent sends what it observes only when that changes. Its progress comes regularly, and shows that it lives.
      (scope) => this.#inbox.follow(REPORTS.progress, (id, { ageMs }) => this.#heard(id, ageMs), scope),
      (scope) => this.#noticeSilence(scope),
    ]);
  }

  #observed(nodeId: string, value: unknown, ageMs: number): void {
    if (value === null) {
      this.#senders.delete(nodeId);
      this.monitor.forget(nodeId);
      this.#sink.withdrawn(nodeId);
      return;
    }
    const heardAt = performance.now() - ageMs;
    const sender = this.#sender(nodeId, heardAt);
    Object.assign(sender, { value, heardAt: Math.max(sender.heardAt, heardAt) });
    sender.silent &&= ageMs > SILENT_MS;
    this.#judge(nodeId, sender);
  }

  #heard(nodeId: string, ageMs: number): void {
    const sender = this.#senders.get(nodeId);
    if (sender?.value === undefined || ageMs > SILENT_MS) return;
    sender.heardAt = Math.max(sender.heardAt, performance.now() - ageMs);
    if (!sender.silent) return;
    sender.silent = false;
    this.#judge(nodeId, sender);
  }

  async #noticeSilence(signal: AbortSignal): Promise<void> {
    while (!signal.aborted) {
      // This also gives a new writer time to hear each agent's progress, which is newer than what it last observed.
      await pause(REPORT_EVERY_MS, signal);
      for (const [id, sender] of this.#senders) {
        if (signal.aborted || performance.now() - sender.heardAt <= SILENT_MS) continue;
        if (!this.#names.has(id)) this.#senders.delete(id);
        else if (!sender.silent) this.#judge(id, Object.assign(sender, { silent: true }));
      }
    }
  }

  #judge(id: string, { value, silent }: Sender): void {
    const name = this.#names.get(id);
    if (name === undefined || (value === undefined && !silent)) return;
    const { data: report, error } = agentReportSchema.safeParse(value);
    if (report !== undefined && !silent) {
      deliver(report, { id, name }, this.#sink, this.monitor);
      return;
    }
    const trouble = silent ? "has stopped reporting" : `sends what cannot be read: ${describeError(error)}`;
    this.monitor.fail(id, `the agent on ${name} ${trouble}`, true);
    this.#sink.failed(id);
  }

  #sender(nodeId: string, heardAt: number): Sender {
    const sender = this.#senders.get(nodeId) ?? { value: undefined, heardAt, silent: false };
    this.#senders.set(nodeId, sender);
    return sender;
  }
}
