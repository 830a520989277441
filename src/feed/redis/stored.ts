import { applyEvents } from "../../model/diff.ts";
import { ConfigError } from "../../model/errors.ts";
import { internRecord } from "../../model/intern.ts";
import type { Batch } from "../../model/message.ts";
import type { Allocation } from "../../model/record.ts";
import type { SourceStatus } from "../../model/status.ts";
import type { Archive } from "../feed.ts";
import type { Outage } from "../outages.ts";
import type { RedisConnection } from "./connection.ts";
import { FORMAT, type RedisKeys, redisKeys } from "./keys.ts";

export interface Meta {
  region: string;
  index: number;
  count: number;
  stale: boolean;
  checkedAtMs: number;
  sources: SourceStatus[];
  outages: Outage[];
  /** Some replica holds the lease. */
  hasWriter: boolean;
  /** The hash has as many records as it should. */
  whole: boolean;
}

/** A batch is a kilobyte or, rarely, a megabyte. */
const PAGE_BATCHES = 32;
const PAGE_FIELDS = 500;

export function foreignRegion({ meta }: RedisKeys, found: string | undefined, ours: string): ConfigError {
  return new ConfigError(`${meta} in Redis has the region ${found}: give the region ${ours} its own --redis-prefix`);
}

/** Reads what the writer has stored. */
export class StoredFeed implements Archive {
  readonly keys: RedisKeys;
  readonly connection: RedisConnection;

  constructor(connection: RedisConnection, prefix: string) {
    this.connection = connection;
    this.keys = redisKeys(prefix);
  }

  /** Null when there is no snapshot. */
  async meta(): Promise<Meta | null> {
    const { meta, allocations, lease } = this.keys;
    const [fields, size, leases] = await this.connection.use(async (redis) => {
      const replies = (await redis.multi().hgetall(meta).hlen(allocations).exists(lease).exec()) ?? [];
      for (const [error] of replies) if (error !== null) throw error;
      return replies.map(([, reply]) => reply) as [Record<string, string | undefined>, number, number];
    });
    if (Number(fields.format) > FORMAT) {
      throw new ConfigError(`${meta} is in format ${fields.format}, newer than ${FORMAT}: upgrade allocwatch`);
    }
    if (fields.index === undefined) return null;
    return {
      region: fields.region ?? "",
      index: Number(fields.index),
      count: Number(fields.count),
      stale: fields.stale !== "false",
      sources: JSON.parse(fields.sources ?? "[]") as SourceStatus[],
      outages: JSON.parse(fields.outages ?? "[]") as Outage[],
      checkedAtMs: Date.parse(fields.checkedAt ?? "") || 0,
      hasWriter: leases === 1,
      whole: size === Number(fields.count),
    };
  }

  async latest(): Promise<number | null> {
    const index = await this.connection.use((redis) => redis.hget(this.keys.meta, "index"));
    return index === null ? null : Number(index);
  }

  async above(index: number): Promise<Batch[]> {
    const entries = await this.connection.use((redis) =>
      redis.xrange(this.keys.log, `${index}-1`, "+", "COUNT", PAGE_BATCHES),
    );
    return entries.map(([, [, batch = ""]]) => JSON.parse(batch) as Batch);
  }

  /** The values of a hash, a page at a time, so that neither Redis nor we are held up. One may come twice. */
  async *values(key: string): AsyncGenerator<string[]> {
    let cursor = "0";
    do {
      const [next, fields] = await this.connection.use((redis) => redis.hscan(key, cursor, "COUNT", PAGE_FIELDS));
      cursor = next;
      yield fields.filter((_, position) => position % 2 === 1);
    } while (cursor !== "0");
  }

  /**
   * The records, from a scan that began at `index` or later. The writer goes on meanwhile, so the batches since are
   * replayed over the result, which makes it exact. Null if the log or the count shows that this did not work.
   */
  async snapshot(index: number): Promise<{ index: number; records: Map<string, Allocation> } | null> {
    const records = new Map<string, Allocation>();
    for await (const page of this.values(this.keys.allocations)) {
      for (const json of page) {
        const record = internRecord(JSON.parse(json) as Allocation);
        records.set(record.id, record);
      }
    }
    const meta = await this.meta();
    if (meta === null) return null;
    let reached = index;
    while (reached < meta.index) {
      const page = (await this.above(reached)).filter((batch) => batch.index <= meta.index);
      if (page.length === 0) return null;
      for (const batch of page) {
        if (batch.prevIndex !== reached) return null;
        applyEvents(records, batch.events);
        reached = batch.index;
      }
    }
    return reached === meta.index && records.size === meta.count ? { index: reached, records } : null;
  }
}
