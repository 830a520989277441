import type { AgentReport } from "../../../protocol/agent-report.ts";
import type { EnforcementReport } from "../../../protocol/enforcement-report.ts";
import type { LocalAllocation } from "../../../protocol/set-schemas.ts";
import { isSandbox, type WorkloadNamespace } from "../../namespaces.ts";

/** At each start and stop, the feed and the probes disagree for a moment on whether there is a namespace. */
const PATIENCE_MS = 3_000;
const NO_NAMESPACE = "the agent sees no network namespace of it: it is a VM, or its runtime's probe is off";

/** Finds the local allocations on which rules would have no effect. */
export class Ungovernable {
  #missingSince = new Map<string, number>();

  find(
    allocations: LocalAllocation[],
    namespaces: WorkloadNamespace[],
    report: AgentReport,
  ): EnforcementReport["unenforced"] {
    const now = performance.now();
    const seen = new Set(namespaces.map(({ allocationId }) => allocationId));
    const running = new Set(report.allocations.flatMap(({ id, tasks }) => (tasks.length > 0 ? id : [])));
    const missing = allocations.filter(
      ({ id, clusterScoped, nodeScoped, onHost, ingress, egress }) =>
        !seen.has(id) &&
        (clusterScoped.length + nodeScoped.length > 0 || (!onHost && running.has(id) && (ingress ?? egress) !== null)),
    );
    this.#missingSince = new Map(missing.map(({ id }) => [id, this.#missingSince.get(id) ?? now]));
    return [
      ...[...this.#missingSince].flatMap(([id, since]) =>
        now - since >= PATIENCE_MS ? { id, reason: NO_NAMESPACE } : [],
      ),
      ...namespaces.flatMap(({ allocationId: id, runtime }) =>
        isSandbox(runtime) ? { id, reason: `its runtime, ${runtime}, bypasses the kernel's firewall` } : [],
      ),
    ];
  }
}
