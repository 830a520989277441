import { Gauge, type Registry } from "prom-client";
import type { PolicySummary } from "../../model/policy-summary.ts";
import { compareText } from "../../model/record.ts";
import type { Cluster } from "../../policy/cluster.ts";
import { policyKey, type StoredPolicy } from "../../policy/policy.ts";
import type { Selected } from "../../policy/selected.ts";
import { MultiMap } from "../../util/multimap.ts";
import type { View } from "../request/view.ts";
import type { PolicyState } from "./state.ts";

type Sight = Pick<View, "seesAll" | "seesNamespace" | "scan">;

/** How policy is doing, for `/v1/status`. It asks nothing of Redis, so it answers while that is away. */
export function summarise(state: PolicyState, view: Sight): PolicySummary {
  const { cluster } = state;
  const rows = [...state.rows.values()].filter(({ namespace }) => view.seesNamespace(namespace));
  const nodeIds = state.nodesIn(view);
  const names = (test: (nodeId: string) => boolean): string[] =>
    nodeIds
      .filter(test)
      .map((id) => cluster.nodeName(id))
      .sort(compareText);
  const enforces = (nodeId: string): boolean => cluster.enforcers.get(nodeId)?.state === "enforcing";
  const problems = state.problems.filter(({ namespace }) => namespace === null || view.seesNamespace(namespace));
  return {
    unknown: state.unknown,
    count: rows.length,
    invalid: rows.flatMap((row) => (row.mistakes.length > 0 ? policyKey(row) : [])).sort(compareText),
    problems: problems.map(({ message }) => message),
    ungoverned: countUngoverned(cluster, rows),
    nodesNotEnforcing: names((id) => !enforces(id)),
    nodesWithoutGate: names((id) => enforces(id) && !cluster.enforcers.get(id)?.gate),
  };
}

/** A policy governs only its own namespace, so only there can another select the same allocation. */
function countUngoverned(cluster: Cluster, rows: StoredPolicy[]): number {
  const governing = new MultiMap<Selected>();
  for (const { namespace, policy } of rows) {
    if (policy?.mode === "enforce") governing.add(namespace, cluster.selected(policy.select));
  }
  const ungovernedIn = (selected: Selected): string[] =>
    selected.derived("ungoverned", () =>
      selected.records.filter((record) => cluster.enforcers.obstacle(record) !== null).map(({ id }) => id),
    );
  let count = 0;
  for (const namespace of governing.keys()) {
    const [first = [], ...others] = Array.from(governing.get(namespace), ungovernedIn);
    count += others.length === 0 ? first.length : new Set(first.concat(...others)).size;
  }
  return count;
}

/** Adds policy's metrics. docs/policy.md lists them. */
export function observePolicies(state: PolicyState, registry: Registry): void {
  const everything: Sight = { seesAll: true, seesNamespace: () => true, scan: () => [] };
  // One scrape reads all of the gauges in one turn of the event loop.
  let summary: PolicySummary | null = null;
  const current = (): PolicySummary => {
    setImmediate(() => (summary = null));
    summary ??= summarise(state, everything);
    return summary;
  };
  const gauges: [string, string, (summary: PolicySummary) => number][] = [
    ["policies_known", "1 once the policies have been read", ({ unknown }) => Number(unknown === null)],
    ["policies", "Policies, valid or not", ({ count }) => count],
    ["policies_invalid", "Policies whose Variable is invalid", ({ invalid }) => invalid.length],
    [
      "policy_problems",
      "Namespaces whose policies cannot be read; the list counts as one",
      (all) => all.problems.length,
    ],
    ["policy_ungoverned_allocations", "Allocations that a policy selects and cannot govern", (all) => all.ungoverned],
    ["policy_nodes_not_enforcing", "Nodes with no agent that enforces", (all) => all.nodesNotEnforcing.length],
    ["policy_nodes_without_gate", "Enforcing nodes without the CNI gate", (all) => all.nodesWithoutGate.length],
  ];
  for (const [name, help, read] of gauges) {
    const gauge: Gauge = new Gauge({
      name: `allocwatch_${name}`,
      help,
      registers: [registry],
      collect: () => gauge.set(read(current())),
    });
  }
}
