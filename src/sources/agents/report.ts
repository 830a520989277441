import { workloadIp } from "../../model/ip.ts";
import type { AgentReport, AllocationNet } from "../../protocol/agent-report.ts";
import type { Monitor } from "../monitor.ts";

// What happens to an agent's report, whether we asked for it or the agent sent it.

export interface AgentSink {
  reported(nodeId: string, report: AgentReport): void;
  /** The node's agent is silent, or what it says cannot be used. */
  failed(nodeId: string): void;
}

/** Hands a report on. Its node is stale while one of its probes fails. */
export function deliver(
  report: AgentReport,
  node: { id: string; name: string },
  sink: AgentSink,
  monitor: Monitor,
): void {
  sink.reported(node.id, { ...report, allocations: report.allocations.map(withWorkloadIps) });
  const failing = report.probes.find(({ state }) => state === "failing");
  if (failing === undefined) monitor.ok(node.id);
  else monitor.fail(node.id, `the ${failing.name} probe on ${node.name} fails: ${failing.message}`, true);
}

/** An agent is another program on another machine: what is no workload's address is dropped here too. */
function withWorkloadIps(net: AllocationNet): AllocationNet {
  const clean = (interfaces: AllocationNet["interfaces"]): AllocationNet["interfaces"] =>
    interfaces?.map((link) => ({
      ...link,
      addresses: link.addresses.flatMap((ip) => workloadIp(ip) ?? []),
    })) ?? null;
  const tasks = net.tasks.map((task) => ({ ...task, interfaces: clean(task.interfaces) }));
  return { ...net, interfaces: clean(net.interfaces), tasks };
}
