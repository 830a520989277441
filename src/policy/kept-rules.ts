import type { ChainRule, Direction } from "../protocol/chain.ts";
import { deciding } from "./compile.ts";
import type { Outsiders } from "./outsiders.ts";
import { disagreements, sharedPeersOf } from "./overlap.ts";
import { type Policy, type PolicyRule, policyKey } from "./policy.ts";
import { Rulebook } from "./rulebook.ts";

// What a job's draft must repeat of the policies that govern it. The admin tier comes before the draft whatever that
// says, so nothing of it is repeated. The baseline ceases to count, so what it allows is.

export interface Kept {
  /** Each with its policy, as its author wrote them. */
  rules: { rule: PolicyRule; policy: Policy }[];
  /** What is allowed now, and cannot be repeated without allowing more. */
  leftOut: string[];
}

/** Whether all that these policies do not allow by a rule is recorded. If not, a draft would close it unseen. */
export function isRecorded(policies: Policy[], direction: Direction): boolean {
  const { rules } = new Rulebook(policies, direction).chain;
  return rules.some(({ action, any, ports }) => action === "deny" && any && ports === null);
}

/** `groups` has the policies of each of the job's groups. */
export function keptRules(
  groups: Policy[][],
  direction: Direction,
  asWritten: (policy: Policy) => Policy,
  outsiders: Outsiders,
): Kept {
  const counting = groups.map((policies) => deciding(policies, direction).filter(({ tier }) => tier !== "admin"));
  const all = [...new Set(counting.flat())];
  const common = all.filter((policy) => counting.every((policies) => policies.includes(policy)));
  const kept: Kept = {
    rules: [],
    leftOut: all.flatMap((policy) =>
      common.includes(policy) ? [] : `the rules of ${policyKey(policy)}, which governs only a part of this job`,
    ),
  };
  const book = new Rulebook(all, direction);
  const baseline = book.chain.rules.filter(({ tier }) => tier === "baseline");
  for (const policy of common) {
    const own = book.chain.rules.filter((rule) => rule.policy === policyKey(policy));
    const written = asWritten(policy);
    for (const [i, rule] of (written[direction] ?? []).entries()) {
      if (rule.action === "deny") continue;
      const compiled = own[i];
      // A rule in audit allows nothing yet, so any enforced denial counts against it, wherever that stands.
      const against = baseline.filter(
        (each, at) =>
          at < baseline.indexOf(compiled as ChainRule) || (policy.mode === "audit" && each.mode === "enforce"),
      );
      const denial = compiled ? denialAmong(against, compiled, book, outsiders) : null;
      if (denial === null) kept.rules.push({ rule, policy: written });
      else {
        const why = `since line ${denial.line} of ${denial.policy} denies a part of that`;
        kept.leftOut.push(`what line ${rule.line} of ${policyKey(policy)} allows, ${why}`);
      }
    }
  }
  return kept;
}

/** A team's rule cannot deny, so it cannot repeat a baseline rule out of which an earlier one takes something. */
function denialAmong(earlier: ChainRule[], rule: ChainRule, book: Rulebook, outsiders: Outsiders): ChainRule | null {
  const denials = earlier.filter(({ action }) => action === "deny");
  if (denials.length === 0) return null;
  for (const peer of [...outsiders.of([...denials, rule]), ...sharedPeersOf(book, denials, [rule])]) {
    const [pair] = peer === null ? [] : disagreements(peer, denials, [rule], []);
    if (pair !== undefined) return pair[0];
  }
  return null;
}
