import { deflateRawSync, inflateRawSync } from "node:zlib";
import { pause } from "../../loop/pause.ts";
import { Slices } from "../../loop/slices.ts";
import { together } from "../../loop/together.ts";
import { Wakeup } from "../../loop/wakeup.ts";
import { parseJson } from "../../model/stored.ts";
import { agentReportSchema, OBSERVED } from "../../protocol/agent-report.ts";
import { describeError } from "../../util/errors.ts";
import type { ClusterNode, Source, SourceContext } from "../contract.ts";
import { Monitor } from "../monitor.ts";
import { type AgentSink, deliver } from "./report.ts";

/**
 * A report is quicker to file than its changes are to publish. If a thousand agents join at once, nothing would be
 * published until the last was in, so reports wait while this many changes do.
 */
const MAX_BACKLOG = 500;
const LOOK_AGAIN_MS = 5;

/** Where the replicas leave what the agents have sent them. */
export interface Inbox {
  follow(kind: string, hear: (nodeId: string, report: { json: string }) => void, signal: AbortSignal): Promise<void>;
}

export interface PushedSink extends AgentSink {
  /** The node's agent has said that it will send no more. */
  withdrawn(nodeId: string): void;
  /** How many changes wait to be published. */
  backlog(): number;
}

interface PushingAgent {
  /** Its latest report; undefined if we have had none. As objects, those of 1,000 nodes would take over 40 MB. */
  packed?: Buffer;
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
  readonly #senders = new Map<string, PushingAgent>();
  /** The nodes whose latest report has yet to be filed. */
  readonly #queued = new Set<string>();
  /** The nodes for which the same report again would change nothing. Agents repeat theirs every minute. */
  readonly #filed = new Set<string>();
  readonly #wakeup = new Wakeup();
  /** The names of the nodes that are not down. */
  #names = new Map<string, string>();

  constructor(inbox: Inbox, sink: PushedSink, context: SourceContext) {
    this.#inbox = inbox;
    this.#sink = sink;
    this.monitor = new Monitor("agents", context.log, context.statusChanged);
  }

  /** An agent sends what it observes only when that changes, so the controller tells us whether it lives. */
  setSilent(nodeId: string, silent: boolean): void {
    const sender = { ...this.#senders.get(nodeId), silent };
    this.#senders.set(nodeId, sender);
    this.#judge(nodeId, sender);
  }

  /** Has the agent's next report filed, even if it says the same as its last. */
  look(nodeId: string): void {
    this.#filed.delete(nodeId);
  }

  setNodes(nodes: ClusterNode[]): void {
    const before = this.#names;
    this.#names = new Map(nodes.filter(({ down }) => !down).map(({ node }) => [node.id, node.name]));
    const listed = new Set(nodes.map(({ node }) => node.id));
    const slices = new Slices();
    for (const [id, sender] of this.#senders) {
      if (!this.#names.has(id)) this.monitor.forget(id);
      else if (!before.has(id) && slices.due) this.#enqueue(id);
      else if (!before.has(id)) this.#judge(id, sender);
      if (!this.#names.has(id)) this.#filed.delete(id);
      if (sender.silent && !listed.has(id)) this.#senders.delete(id);
    }
  }

  run(signal: AbortSignal): Promise<void> {
    return together(signal, [
      (scope) => this.#inbox.follow(OBSERVED, (nodeId, { json }) => this.#observed(nodeId, json), scope),
      (scope) => this.#fileQueued(scope),
    ]);
  }

  #enqueue(nodeId: string): void {
    this.#queued.add(nodeId);
    this.#wakeup.notify();
  }

  async #fileQueued(signal: AbortSignal): Promise<void> {
    while (await this.#wakeup.wait(signal)) {
      const slices = new Slices();
      for (const id of this.#queued) {
        if (slices.due) await slices.rest();
        while (this.#sink.backlog() >= MAX_BACKLOG && !signal.aborted) await pause(LOOK_AGAIN_MS, signal);
        if (signal.aborted) return;
        this.#queued.delete(id);
        const sender = this.#senders.get(id);
        if (sender !== undefined) this.#judge(id, sender);
      }
    }
  }

  #observed(nodeId: string, json: string): void {
    if (json === "null") {
      this.#filed.delete(nodeId);
      this.#senders.delete(nodeId);
      this.monitor.forget(nodeId);
      this.#sink.withdrawn(nodeId);
      return;
    }
    const [old, packed] = [this.#senders.get(nodeId), pack(json)];
    if (this.#filed.has(nodeId) && old?.packed?.equals(packed)) return;
    this.#filed.delete(nodeId);
    const sender = { silent: false, ...old, packed };
    this.#senders.set(nodeId, sender);
    if (this.#queued.size > 0 || this.#sink.backlog() >= MAX_BACKLOG) this.#enqueue(nodeId);
    else this.#judge(nodeId, sender, json);
  }

  #judge(id: string, { packed, silent }: PushingAgent, json?: string): void {
    this.#filed.delete(id);
    const name = this.#names.get(id);
    if (name === undefined) return;
    if (packed === undefined && !silent) {
      this.monitor.forget(id);
      return;
    }
    const { data: report, error } = agentReportSchema.safeParse(parseJson(json ?? unpack(packed)));
    if (report !== undefined && !silent) {
      deliver(report, { id, name }, this.#sink, this.monitor);
      this.#filed.add(id);
      return;
    }
    const trouble = silent ? "has stopped reporting" : `sends what cannot be read: ${describeError(error)}`;
    this.monitor.fail(id, `the agent on ${name} ${trouble}`, true);
    this.#sink.failed(id);
  }
}

function pack(json: string): Buffer {
  // zlib's result is a view of a larger buffer, which the copy lets go.
  return Buffer.from(deflateRawSync(json, { level: 1 }));
}

function unpack(packed: Buffer | undefined): string {
  return packed === undefined ? "" : inflateRawSync(packed).toString();
}
