import { hash, randomInt } from "node:crypto";
import { setMaxListeners } from "node:events";
import { type Endpoint, parseEndpoint } from "../../http/endpoint.ts";
import { readText } from "../../http/json.ts";
import { oneConnection } from "../../http/pool.ts";
import { Upstream, type UpstreamOptions } from "../../http/upstream.ts";
import { blockOn, follow } from "../../loop/follow.ts";
import { pause } from "../../loop/pause.ts";
import { scoped } from "../../loop/together.ts";
import { Turns } from "../../loop/turns.ts";
import { bracketed } from "../../model/ip.ts";
import type { Node } from "../../model/record.ts";
import { type AgentReport, agentReportSchema } from "../../protocol/agent-report.ts";
import { ConfigError } from "../../util/errors.ts";
import type { ClusterNode, Source, SourceContext } from "../contract.ts";
import { Monitor } from "../monitor.ts";
import { type AgentSink, deliver } from "./report.ts";

export interface AgentOptions extends Omit<UpstreamOptions, "endpoints"> {
  urlTemplate: string;
}

/** A node that loses power closes no connection, so only the end of the wait shows that its agent is gone. */
const WAIT_MS = 20_000;
const REPORT = { route: "/v1/client/allocations/net", timeoutMs: 5_000 };
/** Room for some 20,000 allocations on one node. */
const MAX_REPORT_BYTES = 8 * 2 ** 20;

/** Holds one blocking query on the agent of each node that is not down. */
export class AgentSource implements Source {
  readonly monitor: Monitor;
  readonly #options: AgentOptions;
  readonly #sink: AgentSink;
  readonly #context: SourceContext;
  readonly #stop = new AbortController();
  readonly #followed = new Map<string, { node: Node; leave: () => void }>();
  readonly #loops = new Set<Promise<void>>();
  /** At a start, or after an outage, all agents answer at once. */
  readonly #turns = new Turns();
  /** A digest of each node's last answer. Most waits end with the same one again, which need not even be parsed. */
  readonly #delivered = new Map<string, string>();

  constructor(options: AgentOptions, sink: AgentSink, context: SourceContext) {
    this.#options = options;
    this.#sink = sink;
    this.#context = context;
    this.monitor = new Monitor("agents", context.log, context.statusChanged);
  }

  setNodes(nodes: ClusterNode[]): void {
    const wanted = new Map(nodes.filter(({ down }) => !down).map(({ node }) => [node.id, node]));
    for (const [id, { node, leave }] of this.#followed) {
      if (wanted.get(id)?.address === node.address && wanted.get(id)?.name === node.name) continue;
      leave();
      this.#followed.delete(id);
      this.#delivered.delete(id);
      this.monitor.forget(id);
    }
    for (const node of wanted.values()) {
      if (this.#followed.has(node.id)) continue;
      this.monitor.expect(node.id, true);
      const loop = scoped(this.#stop.signal, (scope) => {
        this.#followed.set(node.id, { node, leave: () => scope.abort() });
        return this.#follow(node, scope.signal);
      }).finally(() => this.#loops.delete(loop));
      this.#loops.add(loop);
    }
  }

  /** Has the agent's next answer delivered, even if it says the same as its last. */
  look(nodeId: string): void {
    this.#delivered.delete(nodeId);
  }

  async run(signal: AbortSignal): Promise<void> {
    setMaxListeners(0, this.#stop.signal);
    await pause(Number.POSITIVE_INFINITY, signal);
    this.#stop.abort();
    await Promise.all(this.#loops);
  }

  async #follow(node: Node, signal: AbortSignal): Promise<void> {
    let upstream: Upstream | undefined;
    // Opening a thousand connections takes a second.
    await this.#turns.run(() => {});
    await follow(signal, {
      floorMs: () => 20,
      failed: (error) => {
        this.#delivered.delete(node.id);
        this.monitor.fail(node.id, error, true);
        this.#sink.failed(node.id);
      },
      ask: async (previous) => {
        const endpoints = [agentEndpoint(this.#options.urlTemplate, node)];
        upstream ??= new Upstream(
          "agent",
          { ...this.#options, endpoints, openPool: oneConnection },
          this.#context.meter,
        );
        // The queries begin together. If they also ended together, a thousand answers would hold up every change.
        const waitMs = randomInt(WAIT_MS / 2, WAIT_MS);
        const client = upstream;
        return client.request({ ...REPORT, block: blockOn(previous, waitMs), signal }, async (body) => {
          const text = await readText(body, MAX_REPORT_BYTES);
          const digest = hash("sha1", text, "base64");
          if (previous !== undefined && digest === this.#delivered.get(node.id)) return previous;
          return this.#turns.run(() => this.#take(ownReport(parseReport(text), client, node), node, digest, signal));
        });
      },
    });
    await upstream?.close();
  }

  /** Gives the report's index. */
  #take(report: AgentReport, node: Node, digest: string, signal: AbortSignal): number {
    signal.throwIfAborted();
    deliver(report, node, this.#sink, this.monitor);
    this.#delivered.set(node.id, digest);
    return report.index;
  }
}

export class WrongNodeError extends Error {}

export async function readReport(upstream: Upstream, node: Node, signal: AbortSignal): Promise<AgentReport> {
  const report = await upstream.request({ ...REPORT, signal }, async (body) =>
    parseReport(await readText(body, MAX_REPORT_BYTES)),
  );
  return ownReport(report, upstream, node);
}

function parseReport(text: string): AgentReport {
  return agentReportSchema.parse(JSON.parse(text));
}

/** Refuses the report of another node's agent. One that cannot read its node's ID is taken for this node's. */
function ownReport(report: AgentReport, upstream: Upstream, node: Node): AgentReport {
  if (report.nodeId && report.nodeId !== node.id) {
    const other = report.nodeId.slice(0, 8);
    throw new WrongNodeError(
      `the agent at ${upstream.address} runs on the node ${other}, not on ${node.name} (${node.id.slice(0, 8)})`,
    );
  }
  return report;
}

/** Where a node's agent is. A node chooses its own name, so what is filled in cannot change the URL's structure. */
export function agentEndpoint(template: string, { id, name, address }: Node): Endpoint {
  const url = template.replace(/\{([^}]*)\}/g, (placeholder, key: string) => {
    if (key === "id" || key === "name") return encodeURIComponent(key === "id" ? id : name);
    if (key !== "address") throw new ConfigError(`--agent-url has ${placeholder}: use {address}, {name} or {id}`);
    if (address === null || !/^[\w.:-]+$/.test(address)) throw new Error(`Nomad gives no address for the node ${name}`);
    return bracketed(address);
  });
  return parseEndpoint(url, "--agent-url", { port: 4657 });
}
