import { sameJson } from "../util/same-json.ts";

// Tables hold what must move under the feed's index but is no allocation, such as policies. They are private: a change
// to one is published as a batch without events, and its rows never reach the channel or the log.

/** JSON rows by key. It is never changed in place, and a row that has not changed stays the same object. */
export type FeedTable = ReadonlyMap<string, unknown>;
/** By name. A table that is absent is unknown, which is not the same as empty. */
export type Tables = ReadonlyMap<string, FeedTable>;

export interface TableChange {
  name: string;
  /** A null value deletes the row. */
  rows: [key: string, value: unknown][];
  /** How many rows the table has afterwards. */
  size: number;
}

/** What turns the tables into those that are wanted. A table that `wanted` lacks is left alone. */
export function diffTables(tables: Tables, wanted: Tables): TableChange[] {
  return [...wanted].flatMap(([name, after]) => {
    const before = tables.get(name);
    if (before === after) return [];
    const rows = [...after].filter(([key, value]) => !sameJson(value, before?.get(key)));
    for (const key of before?.keys() ?? []) if (!after.has(key)) rows.push([key, null]);
    return rows.length === 0 && before !== undefined ? [] : { name, rows, size: after.size };
  });
}

/** The tables after these changes. One that comes out with rows missing is unknown: half of a policy set would open doors. */
export function applyTableChanges(tables: Tables, changes: readonly TableChange[]): Tables {
  const changed = new Map(tables);
  for (const { name, rows, size } of changes) {
    const table = new Map(changed.get(name));
    for (const [key, value] of rows) {
      if (value === null) table.delete(key);
      else table.set(key, value);
    }
    if (table.size === size) changed.set(name, table);
    else changed.delete(name);
  }
  return changed;
}
