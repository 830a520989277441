import { z } from "zod";
import { POLICY_TABLES, policyTextSchema } from "../model/policy-text.ts";
import {
  type VersionBody,
  type VersionHead,
  type VersionStore,
  type VersionsWrite,
  versionBodyShape,
} from "./policy-versions.ts";
import { timeText } from "./store.ts";

/** The characters of one namespace's earlier versions: some ten thousand usual ones. */
const MOST_PER_NAMESPACE = 8 * 2 ** 20;
/** About what a head takes. */
const HEAD_SIZE = 200;
/** What one commit adds, in characters, and how many it forgets: a few milliseconds in Redis. */
const PER_COMMIT = { added: 2 ** 18, forgotten: 500 };

const rowShape = z.object({
  namespace: z.string(),
  name: z.string(),
  createIndex: z.number(),
  modifyIndex: z.number(),
  mistakes: versionBodyShape.shape.mistakes,
  written: policyTextSchema,
});

type TableRows = ReadonlyMap<string, unknown>;
type Sighted = Pick<VersionHead, "namespace" | "name" | "modifyIndex">;

export interface PolicyTables {
  table(name: string): TableRows | null;
}

/**
 * Keeps the log of policies level with the feed's table of them. Each commit records what the one before it has put in
 * that table, so no version that was in force is passed over, however soon the next one came.
 */
export class PolicyRecorder {
  readonly #feed: PolicyTables;
  /** The table as it was last compared. */
  #compared: TableRows | null = null;
  /** The latest version of each policy, whether it is recorded or still queued. */
  readonly #latest = new Map<string, Sighted>();
  /** The policies that the log has, and that this writer has yet to see in the table. */
  readonly #unseen = new Set<string>();
  readonly #queue: (Sighted & { body: VersionBody })[] = [];
  /** The recorded versions that nothing has replaced. They are never forgotten. */
  readonly #current = new Map<string, VersionHead>();
  /** By namespace: the others, each with the time at which it was replaced, in that order. */
  readonly #past = new Map<string, { size: number; endedMs: Map<VersionHead, number> }>();
  #lastId = 0;

  private constructor(feed: PolicyTables) {
    this.#feed = feed;
  }

  /** Goes on from what the store has. */
  static async resume(store: VersionStore, feed: PolicyTables): Promise<PolicyRecorder> {
    const recorder = new PolicyRecorder(feed);
    for await (const heads of store.heads()) for (const head of heads) recorder.#file(head);
    for (const [key, head] of recorder.#current) {
      recorder.#latest.set(key, head);
      recorder.#unseen.add(key);
    }
    return recorder;
  }

  get due(): boolean {
    return this.#queue.length > 0 || this.#feed.table(POLICY_TABLES.policies) !== this.#compared;
  }

  /** The log's part in the next commit. If that fails, this recorder is ahead of the store and must not be used again. */
  write(timeMs: number, oldestMs: number): VersionsWrite {
    this.#compare(timeMs);
    const added: VersionsWrite["added"] = [];
    for (let room = PER_COMMIT.added; room > 0; ) {
      const next = this.#queue.shift();
      if (next === undefined) break;
      const { body, ...sighted } = next;
      const id = timeText(Math.max(timeMs, this.#lastId + 1));
      const head = { id, ...sighted, timeMs, size: HEAD_SIZE + JSON.stringify(body).length };
      this.#file(head);
      added.push({ head, body });
      room -= head.size;
    }
    return { added, forgotten: this.#forget(oldestMs, added) };
  }

  #compare(timeMs: number): void {
    const [before, table] = [this.#compared, this.#feed.table(POLICY_TABLES.policies)];
    this.#compared = table;
    if (table === null) return;
    for (const [key, value] of table === before ? [] : table) {
      if (before?.get(key) === value) continue;
      this.#unseen.delete(key);
      const row = rowShape.safeParse(value).data;
      if (row === undefined || row.modifyIndex === this.#latest.get(key)?.modifyIndex) continue;
      const { namespace, name, createIndex, modifyIndex, mistakes, written } = row;
      const action = createIndex === modifyIndex ? "created" : "changed";
      this.#latest.set(key, { namespace, name, modifyIndex });
      this.#queue.push({ namespace, name, modifyIndex, body: { ...written, action, mistakes } });
    }

    const problems = this.#feed.table(POLICY_TABLES.problems);
    for (const key of table === before ? this.#unseen : this.#latest.keys()) {
      if (table.has(key)) continue;
      const { namespace, name } = this.#latest.get(key) as Sighted;
      // After a restart without Redis, the table lacks the namespaces that cannot be read. That is no deletion.
      if (this.#unseen.has(key) && (problems?.has(namespace) || problems?.has("*"))) continue;
      for (const known of [this.#latest, this.#unseen]) known.delete(key);
      const nothing = { text: null, time: new Date(timeMs).toISOString(), author: null, owner: null, mistakes: [] };
      this.#queue.push({ namespace, name, modifyIndex: null, body: { ...nothing, action: "deleted" } });
    }
  }

  #file(head: VersionHead): void {
    const key = `${head.namespace}/${head.name}`;
    const past = this.#past.get(head.namespace) ?? { size: 0, endedMs: new Map<VersionHead, number>() };
    this.#past.set(head.namespace, past);
    for (const ended of [this.#current.get(key), head.modifyIndex === null ? head : undefined]) {
      if (ended === undefined) continue;
      past.endedMs.set(ended, head.timeMs);
      past.size += ended.size;
    }
    if (head.modifyIndex === null) this.#current.delete(key);
    else this.#current.set(key, head);
    this.#lastId = Number(head.id);
  }

  #forget(oldestMs: number, added: VersionsWrite["added"]): string[] {
    const forgotten: string[] = [];
    for (const [namespace, past] of this.#past) {
      const cause = added.findLast(({ head }) => head.namespace === namespace)?.head;
      for (const [head, endedMs] of past.endedMs) {
        const isTooOld = endedMs < oldestMs;
        if (forgotten.length === PER_COMMIT.forgotten || (!isTooOld && past.size <= MOST_PER_NAMESPACE)) break;
        if (!isTooOld && cause !== undefined) cause.cutMs = endedMs;
        past.endedMs.delete(head);
        past.size -= head.size;
        forgotten.push(head.id);
      }
    }
    return forgotten;
  }
}
