// Which policies govern one allocation, and how a policy is named in every view.

import { enforcerFix } from "../model/reasons.ts";
import type { AllocationPolicies, PolicyStatus } from "../policy/answers.ts";
import { IN_FORCE } from "../policy/in-force.ts";
import { byId, type Child, element } from "./dom.ts";
import { firstStatus, live } from "./live.ts";
import { link } from "./navigation.ts";
import { heading, note, prose, table } from "./parts.ts";
import { failedWith, get } from "./service.ts";

export async function policiesAreOn(): Promise<boolean> {
  await firstStatus;
  const on = live.status?.policies !== undefined;
  byId("question").hidden = !on;
  return on;
}

/** `key` is namespace/name. */
export function policyLink(key: string): HTMLElement {
  return link({ policy: key }, element("bdi", { class: "name" }, key));
}

export function describeMode({ mode }: Pick<PolicyStatus, "mode">): string | null {
  return mode === "audit" ? "audit: drops nothing" : mode;
}

export function describeTier({ tier, priority }: Pick<PolicyStatus, "tier" | "priority">): string {
  return priority === null ? tier : `${tier}, priority ${priority}`;
}

export async function policiesPanel(id: string, nodeName: string | null, signal: AbortSignal): Promise<Child[]> {
  if (!(await policiesAreOn())) return [];
  const answer = await get<AllocationPolicies>(`v1/allocation/${id}/policies`, {}, signal).catch((error: unknown) => {
    // It has ended, or it is a task that may see itself but not its namespace's policies.
    if (failedWith(error, 404) || failedWith(error, 403)) return null;
    throw error;
  });
  if (answer === null) return [];
  const { policies, enforced, reason } = answer;
  const agentAdvice = nodeName !== null && missingAgent(nodeName);
  if (policies.length === 0) {
    const none = note("dim", "No policy governs it. The other end of a connection may have one.");
    return [heading("Policies"), none, agentAdvice];
  }
  const hasTiers = policies.some(({ tier }) => tier !== "team");
  const rows = policies.map(({ namespace, name, mode, tier, priority, directions }) => ({
    key: `${namespace}/${name}`,
    cells: [
      policyLink(`${namespace}/${name}`),
      describeMode({ mode }),
      directions.join(", "),
      ...(hasTiers ? [describeTier({ tier, priority })] : []),
    ],
  }));
  const rules = policies.flatMap(({ namespace, name, rules }) =>
    rules.map(({ direction, line, text }, i) => ({
      key: `${namespace}/${name} ${i}`,
      cells: [`${namespace}/${name}, line ${line}`, direction, text],
    })),
  );
  return [
    heading("Policies"),
    table(["Policy", "Mode", "Governs", ...(hasTiers ? ["Tier"] : [])], rows),
    enforced ? note("good", "In force: its node has these rules.") : note("bad", ...prose(`Not enforced: ${reason}.`)),
    agentAdvice,
    ...policies.flatMap(({ name, inForce, mistakes: [first] }) =>
      first ? note("bad", `${name} has a mistake, so ${IN_FORCE[inForce]}: ${first.message}`) : [],
    ),
    table(["Cluster policy", "Direction", "Rule"], rules),
  ];
}

/** It matters also to an allocation that no policy governs, since other policies cannot admit it. */
function missingAgent(nodeName: string): Child {
  if (!live.status?.policies?.nodesNotEnforcing.includes(nodeName)) return null;
  const fact = `No enforcing agent reports from ${nodeName}, so policies may not govern or admit what runs there.`;
  return note("warn", ...prose(`${fact} To mend that, ${enforcerFix(`on ${nodeName}`)}.`));
}
