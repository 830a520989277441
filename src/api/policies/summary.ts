import { Gauge, type Registry } from "prom-client";
import type { Controller } from "../../controller/controller.ts";
import { type Host, hasRules, type Identity, nameOf } from "../../controller/member.ts";
import type { PolicySummary } from "../../model/policy-summary.ts";
import { compareText } from "../../model/record.ts";
import { policyKey } from "../../policy/policy.ts";
import type { View } from "../request/view.ts";
import { hostsSeenBy, problemsAsTold } from "./context.ts";

type Sight = Pick<View, "seesAll" | "seesNamespace" | "nodes">;

/** How policy is doing, for `/v1/status`. It asks nothing of Redis, so it answers while that is away. */
export async function summarise(controller: Controller, view: Sight): Promise<PolicySummary> {
  await controller.caughtUp();
  const rows = [...controller.rows.values()].filter(({ namespace }) => view.seesNamespace(namespace));
  const hosts = hostsSeenBy(controller, view);
  const names = (test: (host: Host) => boolean): string[] => hosts.filter(test).map(nameOf).sort(compareText);
  const problems = problemsAsTold(controller, view).filter(
    ({ namespace }) => namespace === null || view.seesNamespace(namespace),
  );
  const isEnforced = ({ namespace, policies }: Identity): boolean =>
    view.seesNamespace(namespace) && policies.some(({ mode }) => mode === "enforce");
  let ungoverned = 0;
  for (const identity of controller.index.classifier.identities) {
    if (identity.ungoverned > 0 && isEnforced(identity)) ungoverned += identity.ungoverned;
  }
  const ungated = hosts
    .flatMap((host) => (hasRules(host) && controller.agents.of(host.id).report?.ungated) || [])
    .flatMap(({ id }) => controller.index.member(id) ?? [])
    .filter(({ obstacle, identity }) => obstacle === null && isEnforced(identity));
  return {
    unknown: controller.unknown,
    count: rows.length,
    invalid: rows.flatMap((row) => (row.mistakes.length > 0 ? policyKey(row) : [])).sort(compareText),
    neverValid: rows.flatMap((row) => (row.policy && !row.policy.incomplete ? [] : policyKey(row))).sort(compareText),
    problems: problems.map(({ message }) => message),
    ungoverned,
    ungated: new Set(ungated).size,
    nodesNotEnforcing: names(({ enforcer }) => enforcer?.state !== "enforcing"),
    nodesWithoutGate: names(({ enforcer }) => enforcer?.state === "enforcing" && !enforcer.gate),
  };
}

/** Adds policy's metrics. docs/operating.md lists them. */
export function observePolicies(controller: Controller, registry: Registry): void {
  const everything: Sight = { seesAll: true, seesNamespace: () => true, nodes: () => [] };
  // One scrape reads all of the gauges in one turn of the event loop.
  let summary: Promise<PolicySummary> | null = null;
  const current = (): Promise<PolicySummary> => {
    setImmediate(() => (summary = null));
    summary ??= summarise(controller, everything);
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
    ["policy_nodes_without_gate", "Enforcing nodes without the gate", (all) => all.nodesWithoutGate.length],
  ];
  for (const [name, help, read] of gauges) {
    const gauge: Gauge = new Gauge({
      name: `allocwatch_${name}`,
      help,
      registers: [registry],
      collect: async () => gauge.set(read(await current())),
    });
  }
}
