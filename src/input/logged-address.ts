// Addresses as people paste them from logs, abuse reports and packet captures.

import { canonicalIp, parseCidr } from "../model/ip.ts";

/** What stands around an address in a line of text: spaces, quotes, punctuation, `SRC=`, and Java's leading slash. */
const BEFORE = /^[\s\p{Cf}"'`“‘<(]*(?:\w+=["']?)?\/?/u;
const AFTER = /[\s\p{Cf}"'`”’>),;.]{1,20}$/u;
/** `:443`; tcpdump writes `.443`, and BIND `#443`. A colon may follow, as in `10.0.0.7:443: connection refused`. */
const PORT = /(?:[:.#]\d{1,5})?:?$/;

/** The canonical IP in this text, without its port; null if it holds none. `fd00::7:443` is read as a whole address. */
export function loggedAddress(text: string): string | null {
  const bare = unwrap(text);
  const host = /^[a-z][a-z\d+]*:\/\/([^/]+)/i.exec(bare)?.[1] ?? bare;
  return canonicalIp(host) ?? canonicalIp(host.replace(/:$/, "")) ?? canonicalIp(host.replace(PORT, ""));
}

/** As `loggedAddress`, but a CIDR is read too. Either result is a valid `ip` selector. */
export function loggedRange(text: string): string | null {
  const cidr = parseCidr(unwrap(text));
  if (cidr === null || !unwrap(text).includes("/")) return loggedAddress(text);
  return `${canonicalIp(cidr[0].toString())}/${cidr[1]}`;
}

/** What is wrong with text that was meant as an address but is none; null if it does not look like one. */
export function addressMistake(text: string): string | null {
  const [, host, length] = /^([^/]+)(?:\/(\d+))?$/.exec(unwrap(text)) ?? [];
  if (host === undefined) return null;
  const ip = canonicalIp(host);
  if (ip !== null) {
    return length === undefined || loggedRange(text) !== null ? null : `/${length} is not a prefix length for ${ip}`;
  }
  const parts = /^(\d+)\.(\d+)\.(\d+)\.(\d+)(?:[:.#]\d+)?$/.exec(host)?.slice(1) ?? [];
  if (parts.some((part) => /^0\d/.test(part))) {
    return `${host} has leading zeros, which some programs read as octal: write it without them`;
  }
  return parts.some((part) => Number(part) > 255) ? `${host} has a number above 255` : null;
}

/** Abuse reports write `10[.]0[.]0[.]7`, so that nothing turns it into a link. Mail logs write `[10.0.0.7]`. */
function unwrap(text: string): string {
  return text
    .replace(/\[([.:])\]/g, "$1")
    .replace(/\[([\d.]+)\]/, "$1")
    .replace(BEFORE, "")
    .replace(AFTER, "");
}
