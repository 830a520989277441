import type { ChainRule } from "../protocol/chain.ts";
import { type LabelledPort, type PolicyPort, resolvePorts } from "../protocol/ports.ts";
import { decider, type Span } from "./overlap.ts";
import { describePort } from "./ports.ts";

/** The labels that these rules use. No other port that a receiver declares has any bearing on them. */
export function labelsIn(rules: ChainRule[]): string[] {
  const labels = rules.flatMap(({ ports }) => ports?.flatMap((port) => ("label" in port ? port.label : [])) ?? []);
  return [...new Set(labels)].sort();
}

/** Of rules that all name the peer. */
export function allowedBy(rules: ChainRule[], spans: Span[], declared: LabelledPort[]): Span[] {
  return spans.filter((span) => decider(rules, span, declared)?.action !== "deny");
}

/** In numbers, except that a port which the rules name by its label has that: its number may differ in each allocation. */
export function describeSpans(spans: Span[], rules: ChainRule[], declared: LabelledPort[]): string[] {
  const labelled = rules.flatMap(({ ports }) => ports?.filter((port) => "label" in port) ?? []);
  const ports = spans.map(
    ({ protocol, from, to }): PolicyPort => (protocol === "icmp" ? { protocol } : { protocol, from, to }),
  );
  const written = (resolvePorts(ports, []) ?? []).map((port) => {
    if (port.protocol === "icmp" || port.from !== port.to) return port;
    const has = (label: string): boolean => declared.some((each) => each.label === label && each.port === port.from);
    return labelled.find(({ protocol, label }) => protocol === port.protocol && has(label)) ?? port;
  });
  return written.map(describePort);
}
