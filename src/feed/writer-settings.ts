import { z } from "zod";
import { publishesMeta } from "../model/meta.ts";
import type { FeedTable, Tables } from "./tables.ts";

/**
 * What the writer runs with, as far as it is true of the records at the feed's index. A new writer commits fewer meta
 * keys before any record loses one, and more only once every record has been read again.
 */
export interface WriterSettings {
  /** The patterns of the meta keys that every record carries. */
  metaKeys: readonly string[];
  /** Whether it follows network policies. */
  policies: boolean;
  /** If so, the namespace that has the cluster policies. */
  operatorNamespace?: string | undefined;
}

/** The table that has them, as its one row. */
export const WRITER_TABLE = "writer";
const ROW = "settings";

const settingsShape = z.object({
  metaKeys: z.array(z.string()),
  policies: z.boolean(),
  operatorNamespace: z.string().optional(),
});

export function parseWriterSettings(value: unknown): WriterSettings | null {
  return settingsShape.safeParse(value).data ?? null;
}

export function writerSettingsIn(tables: Tables): WriterSettings | null {
  return parseWriterSettings(tables.get(WRITER_TABLE)?.get(ROW));
}

export function writerTable(settings: WriterSettings): FeedTable {
  return new Map([[ROW, settings]]);
}

/** What holds while some records are as the last writer left them, and the others are the new writer's. */
export function whileChanging(last: WriterSettings | null, next: WriterSettings): WriterSettings {
  const lastKeys = last?.metaKeys ?? [];
  // A pattern covers another if it matches that one's text, stars included.
  const inBoth = (pattern: string): boolean =>
    publishesMeta(lastKeys, pattern) && publishesMeta(next.metaKeys, pattern);
  return { ...next, metaKeys: [...new Set([...next.metaKeys, ...lastKeys])].filter(inBoth) };
}
