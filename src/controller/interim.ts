import { digest } from "../policy/compile.ts";
import { INTERIM_PREFIX, type Step } from "../policy/plan.ts";
import { type Policy, type PolicyRule, policyKey, withExceptions } from "../policy/policy.ts";
import { describePort } from "../policy/ports.ts";
import { describePeers, describeSelector, yamlList } from "../policy/write.ts";
import { DIRECTIONS, type Direction } from "../protocol/chain.ts";
import type { Draft, Edit } from "./draft.ts";
import type { Identity } from "./member.ts";

// Some changes have no safe order: two policies that both close an open job, say, or two that trade a rule. Each write
// would cut what the other allows. Teams' policies add up, so one more that has all of the job's rules carries it over.

const NOTE = "# Written by `policy apply` for the time of one change. If it is still here, apply again.";

export interface Passage {
  /** Where the edits have come to, and where they end. */
  now: Draft;
  final: Draft;
  /** A policy that a draft gives, as its author wrote it. */
  asWritten(policy: Policy, draft: Draft): Policy;
}

/** The policy that has the rules with which a group ends. If it ends with no team's policy, those that it has now. */
export function interimFor(subject: Identity, { now, final, asWritten }: Passage): Step | null {
  const { namespace, job, parentJob, group } = subject;
  const teams = (draft: Draft, direction: Direction): Policy[] =>
    draft
      .policiesOf(subject)
      .filter((policy) => policy.tier === undefined && policy.mode === "enforce" && policy[direction] !== null)
      .map((policy) => asWritten(policy, draft));
  const directions = DIRECTIONS.flatMap((direction) => {
    const [present, last] = [teams(now, direction), teams(final, direction)];
    if (present.length === last.length && present.every((policy) => last.includes(policy))) return [];
    const rules = (last.length > 0 ? last : present).flatMap((policy) => policy[direction] ?? []);
    const lines = [...new Set(rules.map((rule) => `  - ${ruleText(rule, direction, namespace)}`))];
    return lines.length === 0 ? `${direction}: []` : [`${direction}:`, ...lines];
  });
  if (directions.length === 0) return null;

  const selects = [now, final].flatMap((draft) => draft.policiesOf(subject).map(({ select }) => select));
  const telling = new Set(withExceptions(selects).flatMap(({ meta = {} }) => Object.keys(meta)));
  const meta = Object.entries(subject.meta).flatMap(([key, value]) => (telling.has(key) ? [[key, [value]]] : []));
  const select = { namespace: [namespace], job: [parentJob ?? job], group: [group], meta: Object.fromEntries(meta) };
  return named(namespace, [`select: ${describeSelector(select, namespace)}`, ...directions].join("\n"));
}

/** A cluster policy's new version, to stand beside its old one. */
export function copyOf(edit: Edit): Step {
  return named(edit.namespace, `# ${policyKey(edit)}\n${edit.text}`);
}

function ruleText(rule: PolicyRule, direction: Direction, home: string): string {
  const ports = rule.ports === null ? "" : `, ports: ${yamlList(rule.ports.map(describePort))}`;
  return `{ ${direction === "ingress" ? "from" : "to"}: [${describePeers(rule, home).join(", ")}]${ports} }`;
}

function named(namespace: string, text: string): Step {
  return { namespace, name: INTERIM_PREFIX + digest(text), text: `${NOTE}\n${text}\n` };
}
