import { canonicalIp } from "../model/ip.ts";
import { type Namespace, NftError, runIn } from "./nft.ts";

// What the kernel holds in one table of the inet family, from nft's JSON.

export interface Element {
  /** As it is written in a ruleset: `10.0.0.1`, `10.0.0.0/24`, `10.0.0.1 . 6 . 80`, `10.0.0.1 : jump web`. */
  text: string;
  packets?: number | undefined;
  expiresS?: number | undefined;
}

export interface Listing {
  /** Its chains are switched off. */
  dormant: boolean;
  sets: Map<string, { isMap: boolean; interval: boolean; elements: Element[] }>;
  /** The comment of each rule, by chain. */
  chains: Map<string, string[]>;
}

type Value =
  | string
  | number
  | [key: Value, mapped: Value]
  | {
      elem?: { val: Value; expires?: number; counter?: { packets: number } };
      concat?: Value[];
      prefix?: { addr: string; len: number };
      range?: [Value, Value];
      jump?: { target: string };
    };

interface ListedSet {
  name: string;
  flags?: string | string[];
  elem?: Value[];
}

interface ListedObject {
  table?: { flags?: unknown };
  set?: ListedSet;
  map?: ListedSet;
  chain?: { name: string };
  rule?: { chain: string; comment?: string };
}

/** Null if there is no such table. */
export async function listTable(name: string, namespace?: Namespace): Promise<Listing | null> {
  let json: string;
  try {
    // Asked in JSON too, since a table's name may be one of nft's keywords.
    const command = JSON.stringify({ nftables: [{ list: { table: { family: "inet", name } } }] });
    json = await runIn(namespace, ["nft", "--json", "--numeric-protocol", command]);
  } catch (error) {
    if (error instanceof NftError && error.message.includes("No such file or directory")) return null;
    throw error;
  }
  const listing: Listing = { dormant: false, sets: new Map(), chains: new Map() };
  for (const { table, map, set = map, chain, rule } of (JSON.parse(json) as { nftables: ListedObject[] }).nftables) {
    // nft 1.0.6 garbles the flag's name, but no other flag is ever set on a table of ours.
    if (table) listing.dormant = table.flags !== undefined;
    if (set) {
      const interval = set.flags?.includes("interval") ?? false;
      listing.sets.set(set.name, { isMap: set === map, interval, elements: (set.elem ?? []).map(toElement) });
    }
    if (chain) listing.chains.set(chain.name, []);
    if (rule) listing.chains.get(rule.chain)?.push(rule.comment ?? "");
  }
  return listing;
}

function toElement(value: Value): Element {
  const wrapped = typeof value === "object" && !Array.isArray(value) ? value.elem : undefined;
  return { text: spell(value), packets: wrapped?.counter?.packets, expiresS: wrapped?.expires };
}

function spell(value: Value): string {
  if (typeof value !== "object") return canonicalIp(String(value)) ?? String(value);
  if (Array.isArray(value)) return value.map(spell).join(" : ");
  if (value.elem) return spell(value.elem.val);
  if (value.concat) return value.concat.map(spell).join(" . ");
  if (value.prefix) return `${spell(value.prefix.addr)}/${value.prefix.len}`;
  if (value.range) return value.range.map(spell).join("-");
  return value.jump ? `jump ${value.jump.target}` : JSON.stringify(value);
}
