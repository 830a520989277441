import type { Allocation } from "../model/record.ts";
import { compileSelector, type Matcher, type SelectorQuery } from "../model/selector.ts";
import { nameSchema, type SelectorKey, selectorKey } from "../model/selector-keys.ts";
import { nearestName } from "./spelling.ts";

/** Measuring how near a name is takes microseconds, and a cluster can have a hundred thousand of them. */
const MAX_NAMES = 2_000;

/** One key of the selector, which no record has matched so far. */
interface Suspect {
  name: string;
  value: string;
  key: SelectorKey;
  matcher: Matcher;
  /** What the records have for this key. */
  seen: Set<string>;
}

/** Finds the likely mistake in a selector that matches nothing, from the records that there are. */
export class MistakeSearch {
  #suspects: Suspect[];
  #empty = true;

  constructor(query: SelectorQuery) {
    this.#suspects = Object.entries(query).map(([name, values]) => ({
      name,
      value: values[0] ?? "",
      key: selectorKey(name),
      matcher: compileSelector({ [name]: values }),
      seen: new Set(),
    }));
  }

  consider(record: Allocation): void {
    this.#empty = false;
    this.#suspects = this.#suspects.filter(({ matcher }) => !matcher.matches(record));
    for (const { key, seen } of this.#suspects) {
      if (key.value !== nameSchema || seen.size >= MAX_NAMES) continue;
      // A test that nothing passes is shown every text that the key compares.
      const note = (text: string): boolean => {
        seen.add(text);
        return false;
      };
      key.matches?.(record, note);
      for (const service of record.services) key.matchesService?.(service, note, record);
    }
  }

  get hint(): string {
    const [suspect] = this.#suspects;
    if (suspect === undefined) {
      return this.#empty
        ? "there are no live allocations"
        : "each key matches some allocation, but none matches them all";
    }
    const fix = likelyFix(suspect);
    return `no live allocation has ${suspect.name}=${suspect.value}${fix === null ? "" : `. ${fix}`}`;
  }
}

function likelyFix({ name, value, seen }: Suspect): string | null {
  const joined = value.replace(/[,;\s]+(?=[\w.-]+=)/g, "&");
  if (joined !== value) return `Join keys with &, as in ${name}=${joined}, or give a flag for each`;
  if (value.includes("&")) return "Give each key a flag of its own";
  if (/[,|]/.test(value)) return `Give ${name} once for each value`;

  // Quotes that a shell did not remove, and a pattern in another syntax, hide the name that was meant.
  const typed = value.replace(/^[\s"'^]+|[\s"'$]+$|\.\*$/g, "").toLowerCase();
  const meant = nearestName(typed, seen) ?? [...seen].find((text) => text.toLowerCase().startsWith(typed));
  return meant === undefined ? null : `Did you mean ${name}=${meant}?`;
}
