// All policies with their states, the nodes that are behind, and what has changed of late.

import type { NodeStatus, PolicyList, PolicyStatus } from "../policy/answers.ts";
import type { Child } from "./dom.ts";
import { chosen } from "./navigation.ts";
import {
  abridged,
  count,
  heading,
  note,
  paged,
  prose,
  span,
  type TableRow,
  type Tone,
  table,
  thatYouMaySee,
} from "./parts.ts";
import { describeMode, describeTier, policyLink } from "./policies.ts";
import { get } from "./service.ts";

const POLICIES_ON_A_PAGE = 50;
const MOST_NODES = 20;

/** Those that need attention come first. */
const STATES: Record<PolicyStatus["state"], [tone: Tone, meaning: string]> = {
  invalid: ["bad", "No version of it has been valid."],
  partial: ["bad", "Some of what it selects is not governed, or starts open."],
  pending: ["warn", "Some node does not have its rules yet."],
  enforced: ["good", "Every node concerned has its rules."],
  idle: ["dim", "It selects no live allocation."],
};

export async function policyListPanel(signal: AbortSignal): Promise<Child[]> {
  const { policies, nodes } = await get<PolicyList>("v1/policies", {}, signal);
  if (policies.length === 0) {
    return [
      note("dim", ...prose(`There are no policies${thatYouMaySee()}. \`allocwatch policy apply FILE\` stores one.`)),
    ];
  }
  const words = (chosen().filter ?? "").toLowerCase().split(/\s+/);
  const place = ({ state, mistakes }: PolicyStatus): number =>
    mistakes.length > 0 ? 0 : Object.keys(STATES).indexOf(state);
  const found = policies
    .filter(({ namespace, name, state, mode, tier, groups }) => {
      const text = [`${namespace}/${name}`, state, mode, tier, ...groups.map(({ job }) => job)].join(" ").toLowerCase();
      return words.every((word) => text.includes(word));
    })
    .sort((a, b) => place(a) - place(b));
  const { items, pages } = paged(found, POLICIES_ON_A_PAGE);
  const behind = new Map(nodes.filter(isBehind).map((node) => [node.id, node.name]));
  const rows = items.map((policy) => row(policy, behind));
  return [
    table(["Policy", "State", "Mode", "Governs", "Tier", "Selects"], rows) ?? note("dim", "No policy matches."),
    pages,
    ...nodesBehind(nodes, policies),
  ];
}

export function stateOf({ state }: PolicyStatus): HTMLElement {
  return span(STATES[state][0], state);
}

export function meaningOf({ state }: PolicyStatus): string {
  return STATES[state][1];
}

export function selection({ selected, groups }: PolicyStatus, most: number): string {
  const jobs = abridged([...new Set(groups.map(({ job }) => job))], most);
  return selected === 0 ? "nothing" : `${count(selected)} allocation${selected === 1 ? "" : "s"}: ${jobs}`;
}

function row(policy: PolicyStatus, behind: Map<string, string>): TableRow {
  const { namespace, name, directions, mistakes, warnings } = policy;
  const late = policy.nodes.flatMap((id) => behind.get(id) ?? []);
  const state = span(
    "",
    stateOf(policy),
    mistakes.length > 0 && span("bad", ", has a mistake"),
    warnings.length > 0 && span("warn", ", has a warning"),
    late.length > 0 && span("dim", `, behind: ${abridged(late, 2)}`),
  );
  const key = `${namespace}/${name}`;
  return {
    key,
    cells: [
      policyLink(key),
      state,
      describeMode(policy),
      directions.join(", "),
      describeTier(policy),
      selection(policy, 2),
    ],
  };
}

function isBehind({ current, state }: NodeStatus): boolean {
  return !current || state === "silent";
}

/** Of the nodes that have a part in these policies. */
export function nodesBehind(nodes: NodeStatus[], policies: PolicyStatus[]): Child[] {
  const concerned = new Set(policies.flatMap((policy) => policy.nodes));
  const behind = nodes.filter((node) => concerned.has(node.id) && isBehind(node));
  if (behind.length === 0) return [];
  const rows = behind.slice(0, MOST_NODES).map(({ id, name, reason }) => ({
    key: id,
    cells: [name, span("warn", ...prose(reason ?? "its agent has stopped reporting, and its rules stay"))],
  }));
  const rest = behind.slice(MOST_NODES).map(({ name }) => name);
  return [
    heading("Nodes that are behind"),
    table(["Node", "Why"], rows),
    rest.length > 0 && note("dim", `Also ${abridged(rest, 100)}.`),
  ];
}
