import { z } from "zod";
import { TRANSPORTS } from "./without-zod.ts";

// The ports of a rule. The service and the agents both resolve them with these functions, so they cannot disagree.

export const portNumber = z.number().int().min(0).max(65_535);
const transport = z.enum(TRANSPORTS);
export type Transport = z.infer<typeof transport>;

/** One entry of a rule's `ports`. */
export const policyPortSchema = z.union([
  z.object({ protocol: transport, from: portNumber, to: portNumber }),
  z.object({ protocol: transport, label: z.string(), line: z.number() }),
  z.object({ protocol: z.literal("icmp") }),
]);
export type PolicyPort = z.infer<typeof policyPortSchema>;

/** Ports in numbers, sorted and without overlaps. Null is every protocol and port. */
export type Ports = Exclude<PolicyPort, { label: string }>[] | null;

/** A port that a receiver declares: its label, and the number on which it listens. */
export interface LabelledPort {
  label: string;
  port: number;
  /** Of a Consul Connect proxy: the port of its service. A rule for that port is also for this one. */
  fronts?: number | undefined;
}

/** What a connection is addressed to. */
export type Destination = { protocol: Transport; port: number } | { protocol: "icmp"; port: null };

/** A label that `declared` lacks stands for nothing. */
export function resolvePorts(ports: PolicyPort[] | null, declared: readonly LabelledPort[]): Ports {
  if (ports === null) return null;
  const resolved: NonNullable<Ports> = [];
  for (const protocol of TRANSPORTS) {
    const ranges = ports.flatMap((entry) => {
      if (entry.protocol !== protocol) return [];
      if ("from" in entry) return { from: entry.from, to: entry.to };
      return declared.filter(({ label }) => label === entry.label).map(({ port }) => ({ from: port, to: port }));
    });
    for (const { port, fronts } of protocol === "tcp" ? declared : []) {
      if (fronts !== undefined && ranges.some(({ from, to }) => from <= fronts && fronts <= to)) {
        ranges.push({ from: port, to: port });
      }
    }
    for (const { from, to } of ranges.sort((a, b) => a.from - b.from)) {
      const last = resolved.at(-1);
      if (last?.protocol === protocol && from <= last.to + 1) last.to = Math.max(last.to, to);
      else resolved.push({ protocol, from, to });
    }
  }
  if (ports.some(({ protocol }) => protocol === "icmp")) resolved.push({ protocol: "icmp" });
  return resolved;
}

export function covers(ports: Ports, { protocol, port }: Destination): boolean {
  return (
    ports?.some(
      (entry) =>
        entry.protocol === protocol &&
        (entry.protocol === "icmp" || (entry.from <= (port ?? 0) && (port ?? 0) <= entry.to)),
    ) ?? true
  );
}
