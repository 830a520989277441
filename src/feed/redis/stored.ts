import { z } from "zod";
import type { TimedGap } from "../../history/gaps.ts";
import { Slices } from "../../loop/slices.ts";
import type { Batch } from "../../model/message.ts";
import type { Records } from "../../model/records.ts";
import type { SourceStatus } from "../../model/status.ts";
import { FORMAT, parseAs, parseJson, parseMessage, parseRecord } from "../../model/stored.ts";
import { ConfigError } from "../../util/errors.ts";
import type { Archive } from "../feed.ts";
import type { TableChange, Tables } from "../tables.ts";
import { parseWriterSettings, type WriterSettings } from "../writer-settings.ts";
import type { RedisConnection } from "./connection.ts";
import { parseGaps } from "./gaps.ts";
import { type RedisKeys, redisKeys } from "./keys.ts";
import { onlyMentioning } from "./skim.ts";
import { parseTableChanges, parseTables, tableFields } from "./tables.ts";

export interface FeedMeta {
  region: string;
  index: number;
  count: number;
  /** As `Freshness.stale`: allocations that are unread while the others can be read do not count. */
  stale: boolean;
  checkedAtMs: number | null;
  sources: SourceStatus[];
  gaps: TimedGap[];
  writerSettings: WriterSettings | null;
  /** Where the writer publishes. */
  channel: string;
  /** Some replica holds the lease. */
  hasWriter: boolean;
  /** The hash has as many records as it should. */
  complete: boolean;
}

export interface StoredSnapshot {
  index: number;
  /** The IDs of the records that could not be parsed. */
  unreadable: Set<string>;
  tables: Tables;
  writerSettings: WriterSettings | null;
}

/** A batch is a kilobyte or, rarely, a megabyte. So the log is read a few batches at a time, and more if they are small. */
const FEWEST_BATCHES = 2;
const MOST_BATCHES = 32;
const PAGE_BYTES = 256 * 1024;
/** Likewise a field is a kilobyte or, from a job near its limits, hundreds. Each page tells how large the next may be. */
const FEWEST_FIELDS = 20;
const MOST_FIELDS = 500;
const FIELDS_BYTES = 2 * 2 ** 20;

const sourcesShape = z.array(
  z.object({
    name: z.string(),
    state: z.string(),
    nodes: z.array(z.string()).nullable(),
    unread: z.array(z.object({ id: z.string() })).optional(),
  }),
);

export function foreignRegion({ meta }: RedisKeys, found: string | undefined, ours: string): ConfigError {
  return new ConfigError(`${meta} in Redis has the region ${found}: give the region ${ours} its own --redis-prefix`);
}

/** Reads what the writer has stored. Nothing is trusted: what cannot be parsed is left out, or counts as stale. */
export class StoredFeed implements Archive {
  readonly keys: RedisKeys;
  readonly connection: RedisConnection;

  constructor(connection: RedisConnection, prefix: string, channel?: string) {
    this.connection = connection;
    this.keys = redisKeys(prefix, channel);
  }

  /** Null when there is no snapshot. */
  async meta(): Promise<FeedMeta | null> {
    const { meta, allocations, lease, channel } = this.keys;
    const [fields, size, hasWriter] = await this.connection.use(async (redis) => {
      const replies = (await redis.multi().hgetall(meta).hlen(allocations).exists(lease).exec()) ?? [];
      // Records under a key of another type are as good as missing, and the writer replaces them.
      for (const [error] of replies.toSpliced(1, 1)) if (error !== null) throw error;
      return replies.map(([, reply]) => reply) as [Record<string, string | undefined>, number, number];
    });
    if (Number(fields.format) > FORMAT) {
      throw new ConfigError(`${meta} is in format ${fields.format}, newer than ${FORMAT}: upgrade allocwatch`);
    }
    const index = parseIndex(fields.index);
    if (index === null) return null;
    const sources = parseAs<SourceStatus[]>(sourcesShape, fields.sources ?? "[]");
    const checkedAtMs = Date.parse(fields.checkedAt ?? "") || null;
    return {
      region: fields.region ?? "",
      index,
      count: Number(fields.count),
      stale: sources === null || (fields.stale !== "false" && fields.onlyUnread !== "true"),
      sources: sources ?? [],
      gaps: parseGaps(fields.outages ?? "[]") ?? [{ fromMs: 0, toMs: checkedAtMs, reason: "stale" }],
      writerSettings: parseWriterSettings(parseJson(fields.writerSettings ?? "")),
      checkedAtMs,
      channel: fields.channel ?? channel,
      hasWriter: hasWriter === 1,
      complete: size === Number(fields.count),
    };
  }

  async latest(): Promise<number | null> {
    return parseIndex(await this.connection.use((redis) => redis.hget(this.keys.meta, "index")));
  }

  /** An entry that is no batch is left out, which its reader sees as a break in the chain of indexes. */
  async above(index: number, mentions?: string[]): Promise<Batch[]> {
    const batches: Batch[] = [];
    let bytes = 0;
    let start = `${index}-1`;
    for (let count = FEWEST_BATCHES; bytes < PAGE_BYTES; count = Math.min(4 * count, MOST_BATCHES)) {
      const entries = await this.connection.use((redis) => redis.xrange(this.keys.log, start, "+", "COUNT", count));
      const slices = new Slices();
      for (const [id, [, json = ""]] of entries) {
        if (slices.due) await slices.rest();
        bytes += id.length + json.length;
        start = `(${id}`;
        const message = parseMessage(mentions === undefined ? json : onlyMentioning(json, mentions));
        if (message?.type === "batch" && id === `${message.index}-0`) batches.push(message as Batch);
      }
      if (entries.length < count) break;
    }
    return batches;
  }

  /** What a batch did to the tables; null if that is lost. */
  async tableChanges({ index, events }: Batch): Promise<TableChange[] | null> {
    if (events.length > 0) return [];
    const json = await this.connection.use((redis) => redis.hget(this.keys.tableLog, String(index)));
    return parseTableChanges(json ?? "");
  }

  /** The fields of a hash, a page at a time, so that neither Redis nor we are held up. One may come twice. */
  async *fields(key: string): AsyncGenerator<[field: string, value: string][]> {
    let count = FEWEST_FIELDS;
    const scan = (cursor: string): Promise<[cursor: string, flat: string[]]> =>
      this.connection.use((redis) => redis.hscan(key, cursor, "COUNT", count).catch(emptyIfWrongType));
    let coming: ReturnType<typeof scan> | null = scan("0");
    while (coming !== null) {
      const [cursor, flat]: [string, string[]] = await coming;
      const fitting = Math.floor((count * FIELDS_BYTES) / flat.reduce((bytes, text) => bytes + text.length, 1));
      count = Math.max(FEWEST_FIELDS, Math.min(MOST_FIELDS, fitting));
      // Redis finds the next page while this one is read. A failure is thrown where it is awaited.
      coming = cursor === "0" ? null : scan(cursor);
      coming?.catch(() => {});
      yield Array.from({ length: flat.length / 2 }, (_, n) => [flat[2 * n] ?? "", flat[2 * n + 1] ?? ""]);
    }
  }

  /** The tables' fields. They are of one index only if nobody writes meanwhile. */
  async tableFields(): Promise<Map<string, string>> {
    const fields = new Map<string, string>();
    for await (const page of this.fields(this.keys.tables)) for (const [field, json] of page) fields.set(field, json);
    return fields;
  }

  /**
   * Fills `records` with the snapshot, from a scan that began at `index` or later. The writer goes on meanwhile, so the
   * batches since are replayed over the result, which makes it exact. Null if the log or the count shows that this did
   * not work.
   */
  async snapshot(index: number, withTables: boolean, records: Records): Promise<StoredSnapshot | null> {
    const unreadable = new Set<string>();
    const slices = new Slices();
    for await (const page of this.fields(this.keys.allocations)) {
      for (const [id, json] of page) {
        if (slices.due) await slices.rest();
        const record = parseRecord(json);
        if (record?.id === id) records.put(id, record);
        else unreadable.add(id);
      }
    }
    const fields = withTables ? await this.tableFields() : new Map<string, string>();
    const meta = await this.meta();
    if (meta === null) return null;
    let reached = index;
    while (reached < meta.index) {
      const page = (await this.above(reached)).filter((batch) => batch.index <= meta.index);
      if (page.length === 0) return null;
      for (const batch of page) {
        const changes = withTables ? await this.tableChanges(batch) : [];
        if (batch.prevIndex !== reached || changes === null) return null;
        for (const { id, after } of batch.events) {
          records.put(id, after);
          unreadable.delete(id);
        }
        for (const [field, json] of tableFields(changes)) fields.set(field, json);
        reached = batch.index;
      }
    }
    if (reached !== meta.index || records.size + unreadable.size !== meta.count) return null;
    return { index: reached, unreadable, tables: parseTables(fields), writerSettings: meta.writerSettings };
  }
}

function parseIndex(text: string | null | undefined): number | null {
  return /^[1-9]\d*$/.test(text ?? "") && Number.isSafeInteger(Number(text)) ? Number(text) : null;
}

function emptyIfWrongType(error: Error): [string, string[]] {
  if (!error.message.startsWith("WRONGTYPE")) throw error;
  return ["0", []];
}
