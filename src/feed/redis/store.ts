import { createHash, randomUUID } from "node:crypto";
import { readFileSync } from "node:fs";
import type { Evidence } from "../../evidence/evidence.ts";
import { parseEvidence } from "../../evidence/stored.ts";
import { ConfigError, describeError } from "../../model/errors.ts";
import type { Message } from "../../model/message.ts";
import type { Allocation } from "../../model/record.ts";
import type { SourceStatus } from "../../model/status.ts";
import type { Retention } from "../log.ts";
import type { Outage } from "../outages.ts";
import { FORMAT } from "./keys.ts";
import { foreignRegion, type StoredFeed } from "./stored.ts";

/** Renewed with every commit, and at least every second. A standby takes over this long after a crash. */
const LEASE_MS = 6_000;
const STAGE_RECORDS = 500;

/** An allocation as it is to be stored. Undefined keeps what is there, and null deletes it. */
export interface Row {
  id: string;
  record?: Allocation | null;
  evidence: Evidence | null;
}

export interface Commit {
  message: Message;
  /** False when the commit only renews the lease or stores evidence. */
  publish: boolean;
  /** How many records there are before it. */
  count: number;
  rows: Row[];
  sources?: SourceStatus[];
  outages?: readonly Outage[];
}

/** Some of the feed's keys were deleted or evicted. */
export class DamagedError extends Error {}

const REFUSALS: Record<string, string> = {
  lease: "the writer's lease has lapsed",
  index: "Redis does not hold the index that was last written",
};

/** The writer's side of Redis. Every write is one script that first checks the lease, so a deposed writer can do nothing. */
export class RedisStore {
  readonly stored: StoredFeed;
  readonly #region: string;
  readonly #retention: Retention;
  readonly #holder = randomUUID();

  constructor(stored: StoredFeed, region: string, retention: Retention) {
    this.stored = stored;
    this.#region = region;
    this.#retention = retention;
  }

  /** Takes or renews the lease. False if another replica has it. */
  async claim(leaseMs = LEASE_MS): Promise<boolean> {
    const { lease, meta } = this.stored.keys;
    const args = [this.#holder, leaseMs, this.#region, FORMAT];
    const [outcome, found] = (await this.#run("lease", [lease, meta], args)) as string[];
    if (outcome === "held" || outcome === "taken") return outcome === "held";
    if (outcome === "region") throw foreignRegion(this.stored.keys, found, this.#region);
    throw new ConfigError(`${meta} in Redis has the format ${found}: upgrade allocwatch`);
  }

  async release(): Promise<void> {
    await this.claim(0);
  }

  /** What the last writer knew. Only for the holder of the lease. */
  async *evidence(): AsyncGenerator<Evidence> {
    for await (const page of this.stored.values(this.stored.keys.evidence)) {
      if (!(await this.claim())) throw new Error(REFUSALS.lease);
      for (const json of page) yield parseEvidence(json);
    }
  }

  async commit({ message, publish, count, rows, sources, outages }: Commit): Promise<void> {
    const { lease, meta, allocations, evidence, log, sizes, channel } = this.stored.keys;
    await this.#write(
      "commit",
      [lease, meta, allocations, evidence, log, sizes],
      [
        ...[channel, publish ? JSON.stringify(message) : "", String(message.prevIndex), message.index],
        ...[count, message.events.length, String(message.stale), message.time, encode(sources), encode(outages)],
        ...[(Date.now() - this.#retention.ms) * 1000, this.#retention.events, ...rows.flatMap(encodeRow)],
      ],
    );
  }

  /** Replaces the whole snapshot, and publishes `message`, a reset. */
  async rebuild(message: Message, rows: Row[], sources: SourceStatus[]): Promise<void> {
    const { lease, meta, allocations, evidence, log, sizes, nextAllocations, nextEvidence, channel } = this.stored.keys;
    // Each page is encoded while Redis stores the one before.
    let staging: Promise<void> = Promise.resolve();
    for (let staged = 0; staged === 0 || staged < rows.length; staged += STAGE_RECORDS) {
      const page = rows.slice(staged, staged + STAGE_RECORDS).flatMap(encodeRow);
      await staging;
      staging = this.#write("stage", [lease, nextAllocations, nextEvidence], [staged, ...page]);
    }
    await staging;
    await this.#write(
      "swap",
      [lease, meta, allocations, evidence, log, sizes, nextAllocations, nextEvidence],
      [
        ...[channel, JSON.stringify(message), FORMAT, this.#region, message.index, rows.length],
        ...[String(message.stale), message.time, encode(sources)],
      ],
    );
  }

  async #write(script: ScriptName, keys: string[], args: Argument[]): Promise<void> {
    const reply = String(await this.#run(script, keys, [this.#holder, LEASE_MS, ...args]));
    if (reply === "damaged") throw new DamagedError("keys of the feed are missing from Redis");
    if (reply !== "ok") throw new Error(REFUSALS[reply]);
  }

  #run(name: ScriptName, keys: string[], args: Argument[]): Promise<unknown> {
    const { lua, sha } = SCRIPTS[name];
    return this.stored.connection.use((redis) =>
      redis.evalsha(sha, keys.length, [...keys, ...args.map(String)]).catch((error: unknown) => {
        if (!describeError(error).startsWith("NOSCRIPT")) throw error;
        return redis.eval(lua, keys.length, [...keys, ...args.map(String)]);
      }),
    );
  }
}

type Argument = string | number;
type ScriptName = keyof typeof SCRIPTS;

const SCRIPTS = { lease: script("lease"), commit: script("commit"), stage: script("stage"), swap: script("swap") };

function script(name: string): { lua: string; sha: string } {
  const lua = readFileSync(new URL(`${name}.lua`, import.meta.url), "utf8");
  return { lua, sha: createHash("sha1").update(lua).digest("hex") };
}

function encode(value: object | null | undefined): string {
  return value === undefined ? "" : value === null ? "-" : JSON.stringify(value);
}

function encodeRow({ id, record, evidence }: Row): string[] {
  return [id, encode(record), encode(evidence)];
}
