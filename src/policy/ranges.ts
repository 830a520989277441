import ipaddr from "ipaddr.js";
import { addressMistake } from "../input/logged-address.ts";
import { canonicalIp, inAnyCidr, parseCidr } from "../model/ip.ts";
import { MistakeError } from "./yaml.ts";

/** Reads a `cidr`, or an entry of its `except`, and gives its one spelling. */
export function parseRange(text: string, line: number): string {
  const cidr = text.includes("%") ? null : parseCidr(text);
  if (cidr === null) {
    const fix = addressMistake(text) ?? "write it as 10.9.0.0/16, fd00::/64 or a single address";
    throw new MistakeError(line, `"${text}" is not a CIDR: ${fix}`);
  }
  const [address, bits] = cidr;
  const family = address.kind() === "ipv4" ? ipaddr.IPv4 : ipaddr.IPv6;
  const ip = canonicalIp(address.toString());
  const network = canonicalIp(family.networkAddressFromCIDR(`${ip}/${bits}`).toString());
  // `ip addr` prints a host like this, and whoever pastes it may mean either.
  if (network !== ip) {
    throw new MistakeError(line, `${text} is ambiguous: write ${network}/${bits} for the range, or ${ip} for the host`);
  }
  return `${ip}/${bits}`;
}

/** Whether one range is a part of another, and not all of it. Both are as `parseRange` gave them. */
export function isInside(inner: string, outer: string): boolean {
  const [[address, bits], range] = [ipaddr.parseCIDR(inner), ipaddr.parseCIDR(outer)];
  return bits > range[1] && inAnyCidr(address.toString(), [range]);
}
