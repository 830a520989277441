import type { PolicyPort } from "../protocol/ports.ts";
import { TRANSPORTS } from "../protocol/without-zod.ts";
import { MistakeError } from "./yaml.ts";

const MAX_PORT = 65_535;
const EXAMPLES = "write 5432, 8000-8100, 53/udp, a port's label or icmp";

/** Reads one entry of `ports`. */
export function parsePort(text: string, line: number): PolicyPort {
  const mistake = (fix: string): MistakeError => new MistakeError(line, `"${text}" is not a port: ${fix}`);
  const [what = "", given = "tcp", ...more] = text.split("/").map((part) => part.trim());
  const protocol = TRANSPORTS.find((each) => each === given.toLowerCase());
  if (/^icmp$/i.test(text)) return { protocol: "icmp" };
  if (/^(tcp|udp|sctp)$/i.test(what)) {
    throw mistake(`write ${/^\d/.test(given) ? given : `1-${MAX_PORT}`}/${what.toLowerCase()}`);
  }
  if (/^icmp(v?[46])?$/i.test(what)) throw mistake("write icmp alone, which covers IPv4 and IPv6");
  if (/^(\*|all|any)$/i.test(what)) throw mistake("to allow every port, leave `ports` out");
  if (protocol === undefined || more.length > 0) throw mistake("the protocol is tcp, udp or sctp");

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
  return /^\w[\w.-]*$/.test(text) && /[a-z]/i.test(text) && !/^(tcp|udp|sctp|icmp(v?[46])?|all|any)$/i.test(text);
}

/** As a policy would write it. */
export function describePort(entry: PolicyPort): string {
  if (entry.protocol === "icmp") return "icmp";
  const what = "label" in entry ? entry.label : entry.from === entry.to ? entry.from : `${entry.from}-${entry.to}`;
  return entry.protocol === "tcp" ? String(what) : `${what}/${entry.protocol}`;
}
