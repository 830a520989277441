import type { Port } from "../model/record.ts";
import type { Ports } from "../protocol/node-rules.ts";
import type { PolicyPort } from "./policy.ts";
import { MistakeError } from "./yaml.ts";

const MAX_PORT = 65_535;
const EXAMPLES = "write 5432, 8000-8100, 53/udp, a port's label or icmp";

/** What a connection is addressed to. `port` is the one that the receiver listens on. */
export type Destination = { protocol: "tcp" | "udp"; port: number } | { protocol: "icmp"; port: null };

/** Reads one entry of `ports`. */
export function parsePort(text: string, line: number): PolicyPort {
  const mistake = (fix: string): MistakeError => new MistakeError(line, `"${text}" is not a port: ${fix}`);
  const [what = "", given = "tcp", ...more] = text.split("/").map((part) => part.trim());
  const protocol = given.toLowerCase();
  if (/^icmp$/i.test(text)) return { protocol: "icmp" };
  if (/^(tcp|udp)$/i.test(what)) {
    throw mistake(`write ${/^\d/.test(given) ? given : `1-${MAX_PORT}`}/${what.toLowerCase()}`);
  }
  if (/^icmp(v?[46])?$/i.test(what)) throw mistake("write icmp alone, which covers IPv4 and IPv6");
  if (/^(\*|all|any)$/i.test(what)) throw mistake("to allow every port, leave `ports` out");
  if ((protocol !== "tcp" && protocol !== "udp") || more.length > 0) throw mistake("the protocol is tcp or udp");

  const [, first, last = first] = /^(\d+)(?:\s*[-–]\s*(\d+))?$/.exec(what) ?? [];
  if (first === undefined) {
    if (/^\d+(:|\.\.)\d+$/.test(what)) throw mistake(`a range is written ${what.replace(/:|\.\./, "-")}`);
    if (/[\s,]/.test(what)) throw mistake("put several in a list, as in [80, 443]");
    if (!isLabel(what)) throw mistake(EXAMPLES);
    return { protocol, label: what, line };
  }
  const [from, to] = [Number(first), Number(last)];
  if (Math.min(from, to) < 1 || Math.max(from, to) > MAX_PORT) throw mistake(`ports go from 1 to ${MAX_PORT}`);
  if (/(^|\D)0/.test(what)) throw mistake("YAML may read a leading zero as octal, so write it without");
  if (from > to) throw mistake(`write the lower end first, as in ${to}-${from}`);
  return { protocol, from, to };
}

/** Whether a policy can name a port by this label. A few words mean something else there. */
export function isLabel(text: string): boolean {
  return /^\w[\w.-]*$/.test(text) && /[a-z]/i.test(text) && !/^(tcp|udp|icmp(v?[46])?|all|any)$/i.test(text);
}

/** The ports in numbers, sorted and without overlaps. A label that `declared` lacks stands for nothing. */
export function resolvePorts(ports: PolicyPort[] | null, declared: readonly Port[]): Ports {
  if (ports === null) return null;
  const resolved: NonNullable<Ports> = [];
  for (const protocol of ["tcp", "udp"] as const) {
    const ranges = ports.flatMap((entry) => {
      if (entry.protocol !== protocol) return [];
      if ("from" in entry) return { from: entry.from, to: entry.to };
      return declared.filter(({ label }) => label === entry.label).map(({ port }) => ({ from: port, to: port }));
    });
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

/** As a policy would write it. */
export function describePort(entry: PolicyPort): string {
  if (entry.protocol === "icmp") return "icmp";
  const what = "label" in entry ? entry.label : entry.from === entry.to ? entry.from : `${entry.from}-${entry.to}`;
  return entry.protocol === "tcp" ? String(what) : `${what}/udp`;
}
