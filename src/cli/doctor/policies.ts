import type { Finding } from "../../model/finding.ts";
import type { PolicySummary } from "../../model/policy-summary.ts";
import { enforcerFix, gateFix } from "../../model/reasons.ts";
import { finding } from "./finding.ts";

const SEE_LIST = "see allocwatch policy list";
const MAX_NAMES = 5;

/** Judges what the service says of policy in its status, which is nothing without `--policies`. */
export function judgePolicies(summary: PolicySummary | undefined): Finding[] {
  if (summary === undefined) return [];
  const { unknown, count, invalid, neverValid, problems, ungoverned, nodesNotEnforcing, nodesWithoutGate } = summary;
  const findings = problems.map((problem) =>
    finding("policies", "fail", problem, "mend the service's Nomad token; until then, policies stand as last read"),
  );
  const note = (isSo: boolean, result: Finding["result"], detail: string, fix: string): void => {
    if (isSo) findings.push(finding("policies", result, detail, fix));
  };
  note(unknown !== null, "fail", `no node is given rules: ${unknown}`, "run every replica of serve with --policies");
  const correct = `correct the Variable; for its mistakes ${SEE_LIST}`;
  const standing = invalid.filter((key) => !neverValid.includes(key));
  note(standing.length > 0, "fail", `invalid, so the last valid version stands: ${some(standing)}`, correct);
  note(
    neverValid.length > 0,
    "fail",
    `never valid, so only what can be read is in force: ${some(neverValid)}`,
    correct,
  );
  note(ungoverned > 0, "fail", `${ungoverned} selected allocations are open, since no rules can govern them`, SEE_LIST);
  note(
    summary.ungated > 0,
    "warn",
    `${summary.ungated} governed allocations passed no gate, so each starts open`,
    SEE_LIST,
  );
  note(
    nodesNotEnforcing.length > 0,
    "warn",
    `no enforcing agent reports from ${some(nodesNotEnforcing)}, so no policy lets new allocations there in`,
    enforcerFix("there"),
  );
  note(
    nodesWithoutGate.length > 0,
    "warn",
    `a task can start before its rules on ${some(nodesWithoutGate)}`,
    gateFix("there"),
  );
  return unknown === null ? [finding("policies", "ok", `${count} read from Nomad's Variables`), ...findings] : findings;
}

function some(names: string[]): string {
  const more = names.length > MAX_NAMES ? ` and ${names.length - MAX_NAMES} more` : "";
  return names.slice(0, MAX_NAMES).join(", ") + more;
}
