import ipaddr from "ipaddr.js";
import { canonicalIp, parseCidr } from "../model/ip.ts";
import { listTable } from "./listing.ts";
import { transact } from "./nft.ts";

// Sets of addresses in a table whose name and rules are the user's. They are written in JSON, so that no name is ever
// parsed as nft's syntax.

export interface HeldSet {
  /** It can merge neighbours into a range, from which one address cannot be deleted. */
  interval: boolean;
  ips: Set<string>;
}

export interface SetChange {
  name: string;
  family: 4 | 6;
  /** `create` and `flush` come before the rest. A set that exists keeps the flags that the ruleset gave it. */
  first?: "create" | "flush" | undefined;
  remove: string[];
  add: string[];
}

/** No range that merging makes of allocations' addresses is longer. One that is stays as text, and so differs. */
const MAX_RANGE = 2n ** 20n;

/** The sets of these names that an `inet` table has; none if there is no such table. */
export async function readSets(table: string, names: string[]): Promise<Map<string, HeldSet>> {
  const listing = await listTable(table);
  const held = new Map<string, HeldSet>();
  for (const name of names) {
    const set = listing?.sets.get(name);
    if (set) held.set(name, { interval: set.interval, ips: new Set(set.elements.flatMap(({ text }) => expand(text))) });
  }
  return held;
}

/** Makes all of the changes or none. */
export async function writeSets(table: string, changes: SetChange[]): Promise<void> {
  const commands = changes.flatMap(({ name, family, first, remove, add }) => {
    const set = { family: "inet", table, name };
    // nft would look up anything else as a host name.
    const element = (ips: string[]): object => ({ ...set, elem: ips.flatMap((ip) => canonicalIp(ip) ?? []) });
    return [
      first === "create" && { add: { table: { family: "inet", name: table } } },
      first === "create" && { add: { set: { ...set, type: `ipv${family}_addr` } } },
      first === "flush" && { flush: { set } },
      remove.length > 0 && { delete: { element: element(remove) } },
      add.length > 0 && { add: { element: element(add) } },
    ].filter((command) => command !== false);
  });
  await transact({ json: commands });
}

/** Each address in a prefix or a range, as which a set with `auto-merge` holds neighbours. */
function expand(element: string): string[] {
  const bounds = boundsOf(element);
  if (bounds === null || bounds[1] - bounds[0] >= MAX_RANGE) return [element];
  const digits = element.includes(":") ? 32 : 8;
  return Array.from({ length: Number(bounds[1] - bounds[0]) + 1 }, (_, i) => {
    const bytes = Buffer.from((bounds[0] + BigInt(i)).toString(16).padStart(digits, "0"), "hex");
    return canonicalIp(ipaddr.fromByteArray([...bytes]).toString()) ?? element;
  });
}

function boundsOf(element: string): [bigint, bigint] | null {
  if (!/[-/]/.test(element)) return null;
  const [from, to] = element.split("-").map(parseCidr);
  if (!from || to === null) return null;
  const first = toNumber(from[0]);
  if (to !== undefined) return [first, toNumber(to[0])];
  return [first, first + 2n ** BigInt((from[0].kind() === "ipv4" ? 32 : 128) - from[1]) - 1n];
}

function toNumber(address: ipaddr.IPv4 | ipaddr.IPv6): bigint {
  return BigInt(`0x${Buffer.from(address.toByteArray()).toString("hex")}`);
}
