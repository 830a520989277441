import { compareText } from "../model/record.ts";
import { type Change, groupName } from "../policy/answers.ts";
import { deciding } from "../policy/compile.ts";
import { decider } from "../policy/overlap.ts";
import { type Mistake, type Policy, policyKey } from "../policy/policy.ts";
import { describePort } from "../policy/ports.ts";
import { describeSpans } from "../policy/spans.ts";
import { DIRECTIONS } from "../protocol/chain.ts";
import type { Comparison, Outcome } from "./comparison.ts";
import type { Draft, Edit } from "./draft.ts";
import type { Identity } from "./member.ts";
import type { Steps } from "./shared-set.ts";

/** More than anyone reads. */
export const MAX_CHANGES = 2_000;
const MAX_CUTS_NAMED = 5;

type Version = Outcome["versions"][number];

/** One change, for each of some subjects and each of some peers. */
interface Difference {
  subjects: Identity[];
  peers(): string[];
  change: Omit<Change, "subject" | "peer">;
  /** The policy that denies what is lost. */
  deniedBy: string | undefined;
}

/** Who gains and loses by a draft. With more than `MAX_CHANGES`, one more than that is given, and losses are kept first. */
export function* changesIn(draft: Draft, comparison: Comparison): Steps<Change[]> {
  const all = yield* differences(comparison, draft.subjects, (each) => [each.policies, draft.policiesOf(each)]);
  all.sort((a, b) => Number(b.change.loses) - Number(a.change.loses));
  return yield* spelledOut(all, MAX_CHANGES + 1);
}

export function inReadingOrder(changes: Change[]): Change[] {
  return changes.toSorted(
    (a, b) => compareText(a.subject, b.subject) || compareText(b.direction, a.direction) || compareText(a.peer, b.peer),
  );
}

/**
 * People turn a policy to audit in order to open a job. But it then allows nothing either, so where another policy closes
 * that job, its peers would be cut off.
 */
export function* cutsByAudit(edit: Edit, draft: Draft, comparison: Comparison): Steps<Mistake[]> {
  const { old, next } = edit;
  if (old?.mode !== "enforce" || next?.mode !== "audit") return [];
  const versionsOf = (each: Identity): Policy[][] => [
    draft.policiesAfter(each, { ...edit, next: old }),
    draft.policiesOf(each),
  ];
  const losses = (yield* differences(comparison, draft.subjectsOf(edit), versionsOf)).filter(
    ({ change }) => change.loses,
  );
  if (losses.length === 0) return [];

  const cuts = inReadingOrder(yield* spelledOut(losses, MAX_CUTS_NAMED + 1)).map(({ subject, peer, direction }) =>
    direction === "ingress" ? `${peer} to ${subject}` : `${subject} to ${peer}`,
  );
  if (cuts.length > MAX_CUTS_NAMED) cuts[MAX_CUTS_NAMED] = "and more";
  const by = [...new Set(losses.map(({ deniedBy }) => deniedBy))].join(" and ");
  const open = DIRECTIONS.filter((direction) => losses.some(({ change }) => change.direction === direction))
    .map((direction) => `\`${direction}: [{ ${direction === "ingress" ? "from" : "to"}: [any] }]\``)
    .join(" and ");
  const fix = old.tier ? `Put ${by} in audit too` : `To open the job, keep the policy enforced, with ${open}`;
  return [{ line: null, message: `in audit its rules allow nothing, so ${by} would cut ${cuts.join(", ")}. ${fix}` }];
}

/** The enforced policies that can drop a packet of these subjects, in the directions that a policy in audit has. */
export function* droppingBeside(audit: Policy, subjects: Identity[], draft: Draft): Steps<string[]> {
  const keys = new Set<string>();
  for (const subject of subjects) {
    for (const direction of DIRECTIONS.filter((each) => audit[each] !== null)) {
      for (const policy of deciding(draft.policiesOf(subject), direction)) {
        const canDrop = policy.tier === undefined || policy[direction]?.some(({ action }) => action === "deny");
        if (policy.mode === "enforce" && canDrop) keys.add(policyKey(policy));
      }
    }
    yield;
  }
  return [...keys].sort(compareText);
}

function* differences(
  comparison: Comparison,
  subjects: Iterable<Identity>,
  versionsOf: (subject: Identity) => Policy[][],
): Steps<Difference[]> {
  const found: Difference[] = [];
  for (const governed of yield* comparison.chainsOf(subjects, versionsOf)) {
    const { books, direction, subjects } = governed;
    for (const outcome of books[0] === books[1] ? [] : yield* comparison.outcomes(governed)) {
      const [before, after] = outcome.versions as [Version, Version];
      const gains = after.allowed.some((span) => !before.allowed.includes(span));
      const lost = before.allowed.find((span) => !after.allowed.includes(span));
      if (!gains && lost === undefined) continue;
      const change = lost === undefined ? "gains" : gains ? "both" : after.allowed.length > 0 ? "narrows" : "loses";
      const ports = { before: written(before, outcome), after: written(after, outcome) };
      yield void found.push({
        subjects,
        peers: outcome.names,
        change: { change, direction, ...ports, gains, loses: lost !== undefined },
        deniedBy: lost && decider(after.rules, lost, outcome.declared)?.policy,
      });
    }
  }
  return found;
}

function* spelledOut(all: Difference[], most: number): Steps<Change[]> {
  const changes = new Map<string, Change>();
  for (const { subjects, peers, change } of all) {
    const names = peers();
    for (const subject of subjects) {
      for (const peer of names) {
        const each = { subject: groupName(subject), peer, ...change };
        if (changes.set(JSON.stringify(each), each).size === most) return [...changes.values()];
        yield;
      }
    }
  }
  return [...changes.values()];
}

/** Null for all ports. They are as the rules write them, unless some rule takes ports away again. */
function written({ rules, allowed }: Version, { spans, declared }: Outcome): string[] | null {
  if (allowed.length === spans.length) return null;
  const closesAt = rules.findIndex(({ action }) => action !== "allow");
  const closing = rules[closesAt];
  if (allowed.length === 0 || closing?.action !== "deny" || closing.ports !== null)
    return describeSpans(allowed, rules, declared);
  return [...new Set(rules.slice(0, closesAt).flatMap(({ ports }) => ports?.map(describePort) ?? []))];
}
