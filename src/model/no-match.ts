import type { Allocation } from "./record.ts";
import { compileSelector, type SelectorQuery } from "./selector.ts";
import { nameSchema, selectorKey } from "./selector-keys.ts";
import { nearestName } from "./spelling.ts";

const MAX_COMPARED = 2_000;

/** The likely mistake in a selector that matches none of `records`, which is gone through once for each key. */
export function whyNoMatch(query: SelectorQuery, records: () => Iterable<Allocation>): string {
  const terms = Object.entries(query);
  if (terms.length === 0 || !some(records(), () => true)) return "there are no live allocations";
  const unmatched = terms.find(([name, values]) => !some(records(), compileSelector({ [name]: values }).matches));
  if (unmatched === undefined) return "each key matches some allocation, but none matches them all";
  const [name, [value = ""]] = unmatched;
  const fix = likelyFix(name, value, records());
  return `no live allocation has ${name}=${value}${fix === null ? "" : `. ${fix}`}`;
}

function some(records: Iterable<Allocation>, test: (record: Allocation) => boolean): boolean {
  for (const record of records) if (test(record)) return true;
  return false;
}

function likelyFix(name: string, value: string, records: Iterable<Allocation>): string | null {
  const nextKey = /[,;\s]+(?=[\w.-]+=)/g;
  if (nextKey.test(value))
    return `Join keys with &, as in ${name}=${value.replace(nextKey, "&")}, or give a flag for each`;
  if (value.includes("&")) return "Give each key a flag of its own";
  if (/[,|]/.test(value)) return `Give ${name} once for each value`;

  const key = selectorKey(name);
  if (key.value !== nameSchema) return null;
  // Quotes that a shell did not remove, and a pattern in another syntax, hide the name that was meant.
  const typed = value.replace(/^[\s"'^]+|[\s"'$]+$|\.\*$/g, "").toLowerCase();
  const known = new Set<string>();
  const note = (text: string): boolean => !known.add(text);
  for (const record of records) {
    key.matches?.(record, note);
    for (const service of record.services) key.matchesService?.(service, note, record);
  }
  // Measuring how near a name is takes microseconds, and a cluster can have a hundred thousand of them.
  const names = [...known];
  const meant =
    nearestName(typed, names.slice(0, MAX_COMPARED)) ?? names.find((text) => text.toLowerCase().startsWith(typed));
  return meant === undefined ? null : `Did you mean ${name}=${meant}?`;
}
