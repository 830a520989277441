import { randomUUID } from "node:crypto";
import { type PackedEvidence, packEvidence } from "../../evidence/packed.ts";
import { encodeEvidence, parseEvidence } from "../../evidence/stored.ts";
import type { HistoryLimits } from "../../history/store.ts";
import { Slices } from "../../loop/slices.ts";
import type { Message } from "../../model/message.ts";
import { idOf } from "../../model/packed-record.ts";
import { FORMAT } from "../../model/stored.ts";
import { eventsWeight } from "../../model/weight.ts";
import { anchored } from "../../util/anchor.ts";
import { ConfigError } from "../../util/errors.ts";
import { LargeMap } from "../../util/large-map.ts";
import type { Feed } from "../feed.ts";
import type { Retention } from "../log.ts";
import {
  type AllocationRow,
  type Commit,
  DamagedError,
  type Inheritance,
  type Rebuild,
  type Store,
  StoreError,
} from "../store.ts";
import { applyTableChanges, diffTables, type Tables } from "../tables.ts";
import { WRITER_TABLE, writerSettingsIn } from "../writer-settings.ts";
import { type Argument, RedisConnection, type Script } from "./connection.ts";
import { encodeGaps } from "./gaps.ts";
import { encodeHistory, RedisHistory, withAdvice } from "./history.ts";
import { Pacing } from "./pacing.ts";
import { type ReaderOptions, RedisReader } from "./reader.ts";
import { foreignRegion, type StoredFeed } from "./stored.ts";
import { countFields, parseTables, tableFields } from "./tables.ts";
import type { RedisTarget } from "./url.ts";

/** Renewed with every commit, and at least every second. A standby takes over this long after a crash. */
const LEASE_MS = 6_000;

const REFUSALS: Record<string, string> = {
  lease: "the writer's lease has lapsed",
  index: "Redis does not hold the index that was last written",
};

export interface RedisStoreOptions extends ReaderOptions {
  target: RedisTarget;
  retention: Retention;
  history: HistoryLimits;
}

/** The feed in Redis. Every write is one script that first checks the lease, so a deposed writer can do nothing. */
export class RedisStore implements Store {
  readonly history: RedisHistory | null;
  readonly #feed: Feed;
  readonly #stored: StoredFeed;
  readonly #reader: RedisReader;
  /** For the lease and the writes alone, so that they never queue behind the answer to some reader's question. */
  readonly #connection: RedisConnection;
  readonly #scripts: Record<"lease" | "commit" | "stage" | "swap", Script>;
  readonly #pacing: Pacing;
  readonly #options: RedisStoreOptions;
  readonly #holder = randomUUID();
  #region = "";

  constructor(feed: Feed, stored: StoredFeed, options: RedisStoreOptions) {
    this.history = options.history.ms > 0 ? new RedisHistory(stored, options.history.ms) : null;
    this.#feed = feed;
    this.#stored = stored;
    this.#reader = new RedisReader(options.target, stored, feed, options);
    this.#connection = new RedisConnection(options.target);
    this.#scripts = {
      lease: this.#connection.script("lease"),
      commit: this.#connection.script("rights", "history", "commit"),
      stage: this.#connection.script("stage"),
      swap: this.#connection.script("rights", "swap"),
    };
    this.#pacing = new Pacing(this.#connection, stored.keys.meta);
    this.#options = options;
  }

  async opened(signal: AbortSignal): Promise<void> {
    await Promise.all([this.#connection.settled(signal), this.#stored.connection.settled(signal)]);
  }

  follow(signal: AbortSignal): Promise<void> {
    return this.#reader.run(signal);
  }

  takeLease(region: string, how?: "seize"): Promise<boolean> {
    this.#region = region;
    return this.#lease(LEASE_MS, how);
  }

  async releaseLease(): Promise<void> {
    await this.#lease(0);
  }

  latest(): Promise<number | null> {
    return this.#stored.latest();
  }

  async inherit(): Promise<Inheritance> {
    const feed = this.#feed;
    const synced = await this.#reader.sync();
    feed.setFreshness({ ...feed.freshness, stale: true });
    const meta = synced ?? (await this.#stored.meta());
    const index = meta?.index ?? 0;
    const behind = index < (feed.index ?? 0);
    if (synced === null && meta?.complete && !behind) {
      throw new StoreError(feed.freshness.problem ?? "the snapshot could not be read");
    }
    const evidence = new LargeMap<PackedEvidence>();
    await anchored([evidence], this.#readEvidence(evidence));
    const intact = synced !== null && feed.index === index && this.#reader.readAll;
    const tables = intact ? feed.tables : await this.#salvageTables(behind);
    return { intact, index, evidence, tables, gaps: meta?.gaps ?? [], writtenAtMs: meta?.checkedAtMs ?? null };
  }

  async commit(commit: Commit): Promise<string | null> {
    const { message, publish, trimAtMs, rows = [], tables = [], history, sources, gaps } = commit;
    const { retention, history: limits } = this.#options;
    const { meta, allocations, evidence, tables: tablesKey } = this.#stored.keys;
    const keys = [...this.#feedKeys(), this.#stored.keys.history];
    const fields: Argument[] = [];
    const put = (key: string, field: string, value: string): number => fields.push(keys.indexOf(key) + 1, field, value);
    for (const row of rows) {
      const [id, record, proof] = encodeRow(row);
      if (row.record !== undefined) put(allocations, id, record);
      put(evidence, id, proof);
    }
    for (const [field, value] of tableFields(tables)) put(tablesKey, field, value);
    const ofWriter = tables.filter(({ name }) => name === WRITER_TABLE);
    if (ofWriter.length > 0)
      put(meta, "writerSettings", encodeSettings(applyTableChanges(this.#feed.tables, ofWriter)));
    if (sources !== undefined) put(meta, "sources", JSON.stringify(sources));
    if (gaps !== undefined) put(meta, "outages", encodeGaps(gaps));

    const settings = this.#settings(message, {
      prevIndex: String(message.prevIndex),
      count: this.#feed.records.size,
      tableFields: countFields(this.#feed.tables),
      size: eventsWeight(message.events) + tableFields(tables).length,
      oldestIndex: (trimAtMs - retention.ms) * 1000,
      mostEvents: retention.events,
      onlyUnread: commit.onlyUnread ?? false,
    });
    const published = publish ? JSON.stringify(message) : "";
    const args = [
      settings,
      published,
      tables.length > 0 ? JSON.stringify(tables) : "",
      ...(history ? encodeHistory(history, trimAtMs - limits.ms, limits.holdings) : ["", ""]),
      ...fields,
    ];
    const [, problem] = await this.#pacing.run(published, args, () => this.#write(this.#scripts.commit, keys, args));
    return problem === undefined ? null : withAdvice(problem);
  }

  async stage(rows: AllocationRow[], first: boolean): Promise<void> {
    const { lease, nextAllocations, nextEvidence } = this.#stored.keys;
    const args = [this.#holder, LEASE_MS, String(first), ...rows.flatMap(encodeRow)];
    await this.#write(this.#scripts.stage, [lease, nextAllocations, nextEvidence], args);
  }

  async rebuild({ message, count, tables, sources }: Rebuild): Promise<void> {
    const { nextAllocations, nextEvidence } = this.#stored.keys;
    const settings = {
      format: FORMAT,
      region: this.#region,
      count,
      sources: JSON.stringify(sources),
      writerSettings: encodeSettings(tables),
    };
    await this.#write(
      this.#scripts.swap,
      [...this.#feedKeys(), nextAllocations, nextEvidence],
      [
        this.#settings(message, settings),
        JSON.stringify(message),
        ...tableFields(diffTables(new Map(), tables)).flat(),
      ],
    );
    this.#reader.rebuilt();
  }

  close(): void {
    this.#connection.close();
    this.#stored.connection.close();
  }

  async #lease(leaseMs: number, how = ""): Promise<boolean> {
    const { lease, meta } = this.#stored.keys;
    const args = [this.#holder, leaseMs, this.#region, FORMAT, how];
    const [outcome, found] = (await this.#scripts.lease([lease, meta], args)) as string[];
    if (outcome === "held" || outcome === "taken") return outcome === "held";
    if (outcome === "region") throw foreignRegion(this.#stored.keys, found, this.#region);
    throw new ConfigError(`${meta} in Redis has the format ${found}: upgrade allocwatch`);
  }

  async #readEvidence(all: LargeMap<PackedEvidence>): Promise<void> {
    const slices = new Slices();
    for await (const page of this.#stored.fields(this.#stored.keys.evidence)) {
      if (!(await this.#lease(LEASE_MS))) throw new StoreError(REFUSALS.lease);
      for (const [id, json] of page) {
        if (slices.due) await slices.rest();
        const evidence = parseEvidence(json);
        if (evidence?.placement.id !== id) continue;
        // One copy of the ID serves the record too.
        const record = this.#feed.records.packed(id);
        if (record !== undefined) evidence.placement.id = idOf(record);
        all.set(evidence.placement.id, packEvidence(evidence));
      }
    }
  }

  /** When the snapshot is damaged, each table is taken from Redis or from memory, whichever is newer. */
  async #salvageTables(redisIsBehind: boolean): Promise<Tables> {
    const stored = parseTables(await this.#stored.tableFields());
    return new Map(redisIsBehind ? [...stored, ...this.#feed.tables] : [...this.#feed.tables, ...stored]);
  }

  /** The first keys of both commit.lua and swap.lua. */
  #feedKeys(): string[] {
    const { lease, meta, allocations, evidence, log, sizes, tables, tableLog } = this.#stored.keys;
    return [lease, meta, allocations, evidence, log, sizes, tables, tableLog];
  }

  #settings({ index, stale, time }: Message, more: object): string {
    const { channel } = this.#stored.keys;
    const state = { index: String(index), stale: String(stale), checkedAt: time };
    return JSON.stringify({ holder: this.#holder, leaseMs: LEASE_MS, channel, ...state, ...more });
  }

  async #write(script: Script, keys: string[], args: Argument[]): Promise<string[]> {
    const reply = (await script(keys, args)) as string[];
    const [outcome = "", command = "", name] = reply;
    if (outcome === "ok") return reply;
    if (outcome === "damaged") throw new DamagedError("keys of the feed are missing from Redis");
    if (outcome !== "denied") throw new StoreError(REFUSALS[outcome]);
    const rights = `+${command.toLowerCase()} ${command === "PUBLISH" ? "&" : "~"}${name}`;
    throw new StoreError(`Redis does not let this user ${command} to ${name}: grant it ${rights}`);
  }
}

/** The tables are private, so meta has a copy of the writer's settings for the library. */
function encodeSettings(tables: Tables): string {
  return JSON.stringify(writerSettingsIn(tables));
}

/** An empty text stands for nothing. */
function encodeRow({ id, record, evidence }: AllocationRow): [id: string, record: string, evidence: string] {
  return [id, record ? JSON.stringify(record) : "", evidence ? encodeEvidence(evidence) : ""];
}
