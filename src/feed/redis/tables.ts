import { z } from "zod";
import { parseAs, parseJson } from "../../model/stored.ts";
import type { TableChange, Tables } from "../tables.ts";

// All tables are one hash. The field `["name","key"]` holds a row, and `["name"]` the number of that table's rows.

const fieldShape = z.array(z.string()).min(1).max(2);
const changesShape = z.array(
  z.object({ name: z.string(), rows: z.array(z.tuple([z.string(), z.unknown()])), size: z.int() }),
);

/** The fields that these changes write. An empty value deletes its field. */
export function tableFields(changes: readonly TableChange[]): [field: string, value: string][] {
  return changes.flatMap(({ name, rows, size }): [string, string][] => [
    [JSON.stringify([name]), String(size)],
    ...rows.map(([key, value]): [string, string] => [
      JSON.stringify([name, key]),
      value === null ? "" : JSON.stringify(value),
    ]),
  ]);
}

export function countFields(tables: Tables): number {
  return [...tables.values()].reduce((fields, table) => fields + table.size + 1, 0);
}

/** A table with a row that is missing or unreadable is left out altogether. */
export function parseTables(fields: ReadonlyMap<string, string>): Tables {
  const tables = new Map<string, Map<string, unknown>>();
  for (const [field, json] of fields) {
    const [name, key] = parseAs<string[]>(fieldShape, field) ?? [];
    if (name === undefined) continue;
    const table = tables.get(name) ?? new Map<string, unknown>();
    tables.set(name, table);
    const value = parseJson(json) ?? null;
    if (key !== undefined && value !== null) table.set(key, value);
  }
  return new Map([...tables].filter(([name, { size }]) => fields.get(JSON.stringify([name])) === String(size)));
}

export function parseTableChanges(json: string): TableChange[] | null {
  return parseAs<TableChange[]>(changesShape, json);
}
