import { isIP } from "node:net";
import ipaddr from "ipaddr.js";

export type Cidr = [ipaddr.IPv4 | ipaddr.IPv6, number];

/** The one spelling of an address (RFC 5952, no zone or brackets, IPv4-mapped as IPv4), or null if it is none. */
export function canonicalIp(text: string): string | null {
  // ipaddr.js alone would read `10.1` and `010.0.0.1` as addresses.
  if (isIP(text) === 4) return text;
  const bare = text.replace(/^\[(.*)\]$/, "$1").replace(/%.+$/, "");
  if (isIP(bare) !== 6) return null;
  // The URL parser goes first because ipaddr.js mistakes `::10.0.0.1` for `::ffff:10.0.0.1`.
  const address = ipaddr.IPv6.parse(new URL(`http://[${bare}]`).hostname.slice(1, -1));
  return address.isIPv4MappedAddress() ? address.toIPv4Address().toString() : address.toRFC5952String();
}

/** As `canonicalIp`, but also null for what is no workload's own: loopback, link-local, unspecified, multicast. */
export function workloadIp(text: string): string | null {
  const ip = canonicalIp(text);
  return ip === null || NEVER_LISTED.test(ip) ? null : ip;
}

const NEVER_LISTED = /^(0\.|127\.|169\.254\.|22[4-9]\.|23\d\.|255\.|::1?$|fe[89ab][\da-f]:|ff[\da-f]{2}:)/;

export function isLoopback(host: string): boolean {
  const ip = canonicalIp(host);
  return ip === null ? host.toLowerCase() === "localhost" : ip === "::1" || ip.startsWith("127.");
}

export function familyOf(ip: string): 4 | 6 {
  return ip.includes(":") ? 6 : 4;
}

/** An address as it is written before a port, or in a URL. */
export function bracketed(host: string): string {
  return host.includes(":") ? `[${host}]` : host;
}

/** Numeric order of two canonical addresses of one family. */
export function compareIps(a: string, b: string): number {
  return Buffer.compare(Buffer.from(parsed(a).toByteArray()), Buffer.from(parsed(b).toByteArray()));
}

/** Reads a canonical address. ipaddr.js's own parser tries every spelling of IPv4, which is much slower. */
function parsed(ip: string): Cidr[0] {
  return familyOf(ip) === 4 ? new ipaddr.IPv4(ip.split(".").map(Number)) : ipaddr.IPv6.parse(ip);
}

/** Reads a CIDR, or an address as the range of itself alone; null if it is neither. */
export function parseCidr(text: string): Cidr | null {
  const [, host = "", length] = /^([^/]+)(?:\/(\d{1,3}))?$/.exec(text) ?? [];
  const ip = canonicalIp(host);
  if (ip === null) return null;
  const width = familyOf(ip) === 4 ? 32 : 128;
  const mappedBits = familyOf(host) === familyOf(ip) ? 0 : 96;
  const bits = length === undefined ? width : Number(length) - mappedBits;
  return bits < 0 || bits > width ? null : [ipaddr.parse(ip), bits];
}

export function inAnyCidr(ip: string, cidrs: readonly Cidr[]): boolean {
  const kind = `ipv${familyOf(ip)}`;
  if (!cidrs.some(([start]) => start.kind() === kind)) return false;
  const address = parsed(ip);
  return cidrs.some((cidr) => cidr[0].kind() === kind && address.match(cidr));
}

/** False too if the text is no CIDR. */
export function inRange(ip: string, range: string): boolean {
  const cidr = parseCidr(range);
  return cidr !== null && inAnyCidr(ip, [cidr]);
}

/** The one spelling of the range that an `address/bits` lies in; null if it is none. */
export function canonicalRange(text: string): string | null {
  const [address, bits] = parseCidr(text) ?? [];
  if (address === undefined) return null;
  const start = (address.kind() === "ipv4" ? ipaddr.IPv4 : ipaddr.IPv6).networkAddressFromCIDR(`${address}/${bits}`);
  return `${canonicalIp(start.toString())}/${bits}`;
}
