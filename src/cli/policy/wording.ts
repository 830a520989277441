import type { Change, PolicyStatus, Preview, Reach } from "../../policy/answers.ts";
import { columns, remarks, shortId } from "../consume/output.ts";

// What several of the policy commands print alike.

const MAX_GROUPS = 10;

export function counted(count: number, noun: string): string {
  return `${count} ${noun}${count === 1 ? "" : "s"}`;
}

export function describeReach({ selected, groups, mode }: Preview): string {
  const names = groups.slice(0, MAX_GROUPS).map(({ job, group, count }) => `${job}.${group} (${count})`);
  if (groups.length > MAX_GROUPS) names.push(`and ${groups.length - MAX_GROUPS} more groups`);
  const audit = mode === "audit" ? " It only audits, and drops nothing." : "";
  return `It selects ${counted(selected, "allocation")}${selected === 0 ? "" : `: ${names.join(", ")}`}.${audit}`;
}

export function ungovernedLines({ ungoverned, ungovernedCount }: Reach): string[] {
  const lines = ungoverned.map(
    ({ allocation, reason }) => `${allocation.name} (${shortId(allocation)}) is not governed: ${reason}`,
  );
  const more = ungovernedCount - ungoverned.length;
  return more > 0 ? [...lines, `nor are ${more} more`] : lines;
}

export function ungatedLines({ ungated, ungatedCount }: PolicyStatus): string[] {
  const lines = ungated.map(
    ({ allocation, reason }) => `${allocation.name} (${shortId(allocation)}) starts open: ${reason}`,
  );
  const more = ungatedCount - ungated.length;
  return more > 0 ? [...lines, `so do ${more} more`] : lines;
}

/** `origin` is the file or the policy to which the lines belong. */
export function warnAbout(reach: Reach, origin: string): void {
  for (const { line, message } of reach.warnings)
    remarks.warn(`${origin}${line === null ? "" : `:${line}`}: ${message}`);
  for (const line of ungovernedLines(reach)) remarks.warn(`${origin}: ${line}`);
}

export function changeTable({ changes }: Preview): string[] {
  if (changes.length === 0) return ["Nobody gains or loses."];
  const ports = (allowed: Change["before"]): string => (allowed === null ? "all" : allowed.join(",") || "none");
  const rows = changes.map(({ subject, direction, peer, before, after, gains, loses }) => [
    gains && loses ? "both" : gains ? "gains" : "loses",
    ...(direction === "ingress" ? [peer, subject] : [subject, peer]),
    direction,
    ports(before),
    ports(after),
  ]);
  return ["", ...columns([["CHANGE", "FROM", "TO", "SIDE", "PORTS NOW", "PORTS THEN"], ...rows])];
}
