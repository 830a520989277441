import PQueue from "p-queue";
import { Upstream } from "../../http/upstream.ts";
import type { Finding } from "../../model/finding.ts";
import { agentFix, probeFix } from "../../model/reasons.ts";
import type { Node } from "../../model/record.ts";
import { type AgentReport, CLIENT_STATE_PROBE, KERNEL_PROBE } from "../../protocol/agent-report.ts";
import { type AgentOptions, agentEndpoint, readReport, WrongNodeError } from "../../sources/agents/source.ts";
import { describeError } from "../../util/errors.ts";
import { MultiMap } from "../../util/multimap.ts";
import { finding } from "./finding.ts";
import type { ReachedNomad } from "./nomad.ts";

/** Each agent is another machine, and one that is down takes seconds to show it. */
const PARALLEL_AGENTS = 32;
const ADDRESS_FIX =
  "give each node an address of its own in Nomad's `advertise { http }`, or use {name} or {id} in --agent-url";

/** One finding for each agent that is unwell, or one for them all. */
export async function checkAgents(
  options: AgentOptions | undefined,
  cluster: ReachedNomad | null,
  signal: AbortSignal,
): Promise<Finding[]> {
  if (options === undefined) return [finding("agents", "skip", "--agent-url is not set")];
  if (!cluster?.nodes.length) return [finding("agents", "skip", "needs Nomad's nodes")];
  const { nodes } = cluster;
  /** The nodes whose agent does not say which node it runs on, by its address. */
  const unnamed = new MultiMap<string>();

  const check = async (node: Node): Promise<Finding[]> => {
    let upstream: Upstream | undefined;
    try {
      const endpoint = agentEndpoint(options.urlTemplate, node);
      upstream = new Upstream("agent", { ...options, endpoints: [endpoint] });
      const report = await readReport(upstream, node, signal);
      if (!report.nodeId) unnamed.add(JSON.stringify(endpoint), `${node.name} (${node.id.slice(0, 8)})`);
      return judge(node, report);
    } catch (error) {
      const fix = error instanceof WrongNodeError ? ADDRESS_FIX : agentFix(`on ${node.name}`);
      return [finding("agents", "fail", `${node.name}: ${describeError(error)}`, fix)];
    } finally {
      await upstream?.close();
    }
  };
  const unwell = (
    await new PQueue({ concurrency: PARALLEL_AGENTS }).addAll(nodes.map((node) => () => check(node)))
  ).flat();
  for (const address of unnamed.keys()) {
    const names = [...unnamed.get(address)].sort();
    if (names.length > 1)
      unwell.push(finding("agents", "fail", `one agent is asked about ${names.join(" and ")}`, ADDRESS_FIX));
  }
  return unwell.length > 0 ? unwell : [finding("agents", "ok", `${nodes.length} of ${nodes.length} answer`)];
}

function judge({ name: node }: Node, { probes }: AgentReport): Finding[] {
  const probe =
    probes.find(({ state }) => state === "failing") ??
    probes.find(({ name, message }) => message !== null && [CLIENT_STATE_PROBE, KERNEL_PROBE].includes(name));
  if (probe === undefined) return [];
  const { name, state, message } = probe;
  const detail = `${node}: the ${name} probe ${state === "ok" ? "works, but says" : `is ${state}`}: ${message}`;
  return [finding("agents", state === "failing" ? "fail" : "warn", detail, probeFix(name))];
}
