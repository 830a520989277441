import type { Slices } from "../../loop/slices.ts";
import { idOf, type PackedRecord } from "../../model/packed-record.ts";
import { compareText } from "../../model/record.ts";

/** A call of `sort` cannot be cut into slices. With this many records it takes about a millisecond. */
const MAX_SORTED_AT_ONCE = 2_000;
/** No two records have the same ID, so this many characters tell any two apart. */
export const ID_LENGTH = 36;

/** Sorts any number of records without holding up the event loop. It may reorder `records` too. */
export async function sortedById(records: PackedRecord[], slices: Slices): Promise<PackedRecord[]> {
  const sorted: PackedRecord[] = [];

  /** The IDs in `group` agree in their first `depth` characters. Too many are split by the next one. */
  async function append(group: PackedRecord[], depth: number): Promise<void> {
    if (slices.due) await slices.rest();
    if (group.length <= MAX_SORTED_AT_ONCE || depth === ID_LENGTH) {
      for (const record of group.sort((a, b) => compareText(idOf(a), idOf(b)))) sorted.push(record);
      return;
    }
    const parts = new Map<string, PackedRecord[]>();
    await slices.each(group, (record) => {
      const character = idOf(record).charAt(depth);
      const part = parts.get(character);
      if (part === undefined) parts.set(character, [record]);
      else part.push(record);
    });
    for (const [, part] of [...parts].sort(([a], [b]) => compareText(a, b))) await append(part, depth + 1);
  }

  await append(records, 0);
  return sorted;
}
