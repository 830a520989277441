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

export interface Mention {
  /** An address or a CIDR, as `loggedRange` gives it. */
  range: string;
  port: number | null;
}

const IPV4 = /(?<![a-z\d]|\d\.)\d{1,3}(?:\.\d{1,3}){3}(?!\d)/;
/** It may follow a label such as `ip:` or `IPv6:`. Times, MAC addresses and `std::bad` fit too, but are no address. */
const IPV6 =
  /(?:(?<![\w:])|(?<=(?:[g-z]|v6):))(?!(?<=v)6:)(?:[\da-f]{0,4}:){2,8}(?:\d{1,3}(?:\.\d{1,3}){3}|[\da-f]{0,5})(?!\w)/;
const EMBEDDED = new RegExp(
  `(${IPV6.source}|${IPV4.source})(?:%\\w+)?(?:\\]?[:.#](\\d{1,5})\\b|(/\\d{1,3})(?![\\w/]))?`,
  "gi",
);

/** Every address in one word of a log, such as `unknown[10.0.0.7]` or `{"src":"10.0.0.7:443","dst":"10.0.0.8"}`. */
export function mentionsIn(word: string): Mention[] {
  const whole = loggedRange(word);
  if (whole?.includes("/")) return [{ range: whole, port: null }];
  if (addressMistake(word) !== null) return [];
  const mentions = [...rearmed(word).matchAll(EMBEDDED)].flatMap(([, host = "", port, length = ""]) => {
    // After a host's address, as in a URL or in Cisco's logs, a slash and a number is no prefix length.
    const range = (/(\.0|::)$/.test(host) ? loggedRange(host + length) : null) ?? loggedAddress(host);
    return range === null || !/\d/.test(host) ? [] : { range, port: port === undefined ? null : Number(port) };
  });
  return mentions.length === 0 && whole !== null ? [{ range: whole, port: null }] : mentions;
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

/** Abuse reports write `10[.]0[.]0[.]7`, so that nothing turns it into a link. */
function rearmed(text: string): string {
  return text.replace(/\[([.:])\]/g, "$1");
}

/** Mail logs write `[10.0.0.7]`. */
function unwrap(text: string): string {
  return rearmed(text)
    .replace(/\[([\d.]+)\]/, "$1")
    .replace(BEFORE, "")
    .replace(AFTER, "");
}
