import { hash } from "node:crypto";
import { NONE } from "../model/intern.ts";
import { diffLists, type ListDiff } from "../util/list-diff.ts";
import type { Listing } from "./listing.ts";

// A table as data, and the commands that turn one into another. Everything here is written into a ruleset as it is, so
// it must be made of our own words, numbers and checked addresses. Other people's text goes through `digest`.

export interface NftSet {
  /** Such as `type ipv4_addr`, or `type ipv4_addr : verdict` for a map. */
  definition: string;
  /** Spelled as `Element.text`. One may be there twice. Null if something else fills the set, such as the kernel. */
  elements: readonly string[] | null;
  /** A new element can only let more through. */
  onlyAllows?: boolean;
}

export interface Chain {
  /** For a base chain, such as `input priority 0`. */
  hook?: string;
  rules: string[];
}

export interface Table {
  sets: Map<string, NftSet>;
  chains: Map<string, Chain>;
}

/** What is in the kernel, as far as it takes to tell what differs from a `Table`. */
export interface Held {
  sets: Map<string, { isMap: boolean; elements: NftSet["elements"] }>;
  /** Each rule's comment is its digest, since nft lists a rule in other words than it was given. */
  chains: Map<string, string[]>;
}

/** Stands for a text, and is safe in a name or a comment. */
export function digest(text: string): string {
  return hash("sha256", text).slice(0, 24);
}

export function heldIn({ sets, chains }: Listing): Held {
  const held: Held = { sets: new Map(), chains };
  for (const [name, { isMap, elements }] of sets) {
    held.sets.set(name, { isMap, elements: elements.map(({ text }) => text) });
  }
  return held;
}

/** Whether the kernel has just what we know it to hold. With `only`, the other sets' elements are not compared. */
export function isAsHeld({ dormant, sets, chains }: Listing, held: Held, only: string[] | null): boolean {
  const hasSet = ([name, { elements }]: [string, Pick<NftSet, "elements">]): boolean => {
    const listed = sets.get(name)?.elements;
    if (listed === undefined) return false;
    if (elements === null || only?.includes(name) === false) return true;
    const wanted = new Set(elements);
    return listed.length === wanted.size && listed.every(({ text }) => wanted.has(text));
  };
  const hasChain = ([name, comments]: [string, string[]]): boolean => chains.get(name)?.join() === comments.join();
  const isSameSize = sets.size === held.sets.size && chains.size === held.chains.size;
  return !dormant && isSameSize && [...held.sets].every(hasSet) && [...held.chains].every(hasChain);
}

/** Commands that remove a table, whether or not it is there. */
export function removal(name: string, family = "inet"): string[] {
  return [`add table ${family} ${name}`, `delete table ${family} ${name}`];
}

export interface TableChange {
  /** None if the table is as wanted. */
  commands: string[];
  /** What the kernel holds after them. */
  after: Held;
  /** Whether something that the table let through may now be dropped. */
  mayNarrow: boolean;
}

/** What makes the table `name` equal to `wanted`. */
export function changes(name: string, held: Held | null, wanted: Table): TableChange {
  const table = `inet ${name}`;
  const after: Held = { sets: new Map(), chains: new Map() };
  // What a rule or an element refers to must be declared before it, and can be deleted only after it.
  const declarations = held === null ? [`add table ${table}`] : [];
  const edits: string[] = [];
  const deletions: string[] = [];
  let widenings = 0;

  for (const [chain, { hook, rules }] of wanted.chains) {
    const before = held?.chains.get(chain);
    const comments = rules.map(digest);
    after.chains.set(chain, comments);
    if (before?.join() === comments.join()) continue;
    declarations.push(`add chain ${table} ${chain}${hook ? ` { type filter hook ${hook}; policy accept; }` : ""}`);
    edits.push(`flush chain ${table} ${chain}`);
    for (const [i, rule] of rules.entries()) edits.push(`add rule ${table} ${chain} ${rule} comment "${comments[i]}"`);
  }

  for (const [set, { definition, elements, onlyAllows }] of wanted.sets) {
    const before = held?.sets.get(set);
    const isMap = definition.includes(" : ");
    after.sets.set(set, { isMap, elements });
    if (before === undefined) declarations.push(`add ${isMap ? "map" : "set"} ${table} ${set} { ${definition}; }`);
    if (elements === null || elements === before?.elements) continue;
    const { removed, added } = diffElements(before?.elements ?? NONE, elements);
    const removedKeys = removed.map((element) => element.split(" : ")[0]);
    if (removed.length > 0) edits.push(`delete element ${table} ${set} { ${removedKeys.join(", ")} }`);
    if (added.length > 0) edits.push(`add element ${table} ${set} { ${added.join(", ")} }`);
    if (added.length > 0 && onlyAllows) widenings++;
  }

  for (const [set, { isMap }] of held?.sets ?? []) {
    if (!wanted.sets.has(set)) deletions.push(`delete ${isMap ? "map" : "set"} ${table} ${set}`);
  }
  for (const chain of held?.chains.keys() ?? []) {
    if (wanted.chains.has(chain)) continue;
    edits.push(`flush chain ${table} ${chain}`);
    deletions.push(`delete chain ${table} ${chain}`);
  }
  return { commands: [...declarations, ...edits, ...deletions], after, mayNarrow: edits.length > widenings };
}

const diffs = new WeakMap<readonly string[], WeakMap<readonly string[], ListDiff>>();

/** The tables of a node's allocations mostly share their large sets, so each change to one is worked out once. */
function diffElements(before: readonly string[], after: readonly string[]): ListDiff {
  const known = diffs.get(before) ?? new WeakMap<readonly string[], ListDiff>();
  const diff = known.get(after) ?? diffLists(before, after);
  diffs.set(before, known.set(after, diff));
  return diff;
}
