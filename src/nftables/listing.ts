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
  /** A table that has been made anew has another. */
  handle: number;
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
  table: string;
  name: string;
  flags?: string | string[];
  elem?: Value[];
}

interface ListedObject {
  table?: { name: string; handle: number; flags?: unknown };
  set?: ListedSet;
  map?: ListedSet;
  chain?: { table: string; name: string };
  rule?: { table: string; chain: string; comment?: string };
}

/** Null if there is no such table. */
export async function listTable(name: string, namespace?: Namespace): Promise<Listing | null> {
  return listingOf(await list({ table: { family: "inet", name } }, namespace));
}

/** The same, with the elements of only these sets. The time does not depend on how many the others have. */
export async function skimTable(name: string, sets: string[], namespace?: Namespace): Promise<Listing | null> {
  // Asked for one table, nft 1.0.6 fetches the elements even where it is to leave them out.
  const outline = (await list({ ruleset: { family: "inet" } }, namespace, ["--terse"])).filter(
    ({ table, map, set = map, chain, rule }) => (table?.name ?? (set ?? chain ?? rule)?.table) === name,
  );
  for (const set of outline.length > 0 ? sets : []) {
    outline.push(...(await list({ set: { family: "inet", table: name, name: set } }, namespace)));
  }
  return listingOf(outline);
}

/** Empty if there is no such thing. It is asked in JSON too, since a name may be one of nft's keywords. */
async function list(what: object, namespace: Namespace | undefined, options: string[] = []): Promise<ListedObject[]> {
  try {
    const command = JSON.stringify({ nftables: [{ list: what }] });
    const json = await runIn(namespace, ["nft", "--json", "--numeric-protocol", ...options, command]);
    return (JSON.parse(json) as { nftables: ListedObject[] }).nftables;
  } catch (error) {
    if (error instanceof NftError && error.message.includes("No such file or directory")) return [];
    throw error;
  }
}

function listingOf(objects: ListedObject[]): Listing | null {
  const table = objects.find((each) => each.table)?.table;
  if (table === undefined) return null;
  // nft 1.0.6 garbles the flag's name, but no other flag is ever set on a table of ours.
  const dormant = table.flags !== undefined;
  const listing: Listing = { handle: table.handle, dormant, sets: new Map(), chains: new Map() };
  for (const { map, set = map, chain, rule } of objects) {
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
