import type { PolicyStatus, Reach } from "../../policy/answers.ts";
import type { Plan, Planned } from "../../policy/plan.ts";
import type { Mistake } from "../../policy/policy.ts";
import { withPlainLines } from "../../policy/yaml.ts";
import { columns, remarks, shortId } from "../consume/output.ts";

// What several of the policy commands print alike.

const MAX_NAMES = 10;

export function counted(count: number, noun: string): string {
  return `${count} ${noun}${count === 1 ? "" : "s"}`;
}

export function describeReach({ selected, groups, mode, droppedBy }: Planned): string {
  const [running, dormant] = [groups.filter(({ count }) => count > 0), groups.filter(({ count }) => count === 0)];
  const live = running.map(({ job, group, count }) => `${job}.${group} (${count})`);
  const sentences = [`It selects ${counted(selected, "allocation")}${selected === 0 ? "" : `: ${firstOf(live)}`}.`];
  if (dormant.length > 0) {
    sentences.push(
      `It also selects what does not run now: ${firstOf(dormant.map(({ job, group }) => `${job}.${group}`))}.`,
    );
  }
  if (mode === "audit") {
    const others = `, but packets are still dropped by ${firstOf(droppedBy)}`;
    sentences.push(`It only audits${droppedBy.length === 0 ? ", and drops nothing" : others}.`);
  }
  return sentences.join(" ");
}

function firstOf(names: string[]): string {
  const more = names.length > MAX_NAMES ? [`and ${names.length - MAX_NAMES} more`] : [];
  return [...names.slice(0, MAX_NAMES), ...more].join(", ");
}

/** `origin` is the file or the policy to which the line belongs. */
export function located(origin: string, { line, message }: Mistake): string {
  return `${origin}${line === null ? "" : `:${line}`}: ${message}`;
}

export function describePorts(allowed: string[] | null): string {
  return allowed === null ? "all" : allowed.join(",") || "none";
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

export function warnAbout(reach: Reach, origin: string): void {
  for (const warning of reach.warnings) remarks.warn(located(origin, warning));
  for (const line of ungovernedLines(reach)) remarks.warn(`${origin}: ${line}`);
}

export function changeTable({ changes, warnings }: Plan, { applied } = { applied: false }): string[] {
  if (changes.length === 0) return [`Nobody ${warnings.length > 0 ? "who could be counted " : ""}gains or loses.`];
  const rows = changes.map(({ change, subject, direction, peer, before, after }) => [
    change,
    ...(direction === "ingress" ? [peer, subject] : [subject, peer]),
    direction,
    describePorts(before),
    describePorts(after),
  ]);
  const ports = applied ? ["PORTS BEFORE", "PORTS NOW"] : ["PORTS NOW", "PORTS THEN"];
  return ["", ...columns([["CHANGE", "FROM", "TO", "SIDE", ...ports], ...rows])];
}

/** A policy's text, ready to print. */
export function linesOf(text: string | null): string[] {
  return text ? withPlainLines(text).replace(/\n$/, "").replaceAll("\t", " ").split("\n") : [];
}
