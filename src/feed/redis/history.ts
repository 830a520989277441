import { z } from "zod";
import type { ClosedGap } from "../../history/gaps.ts";
import {
  type VersionBody,
  type VersionHead,
  type VersionStore,
  versionBodyShape,
  versionHeadShape,
} from "../../history/policy-versions.ts";
import {
  comparePositions,
  type HistoryState,
  type HistoryStore,
  type HistoryWrite,
  type Holdings,
  heldText,
  isFound,
  type Progress,
  progressShape,
  type Search,
  type StoredHolding,
  timeText,
} from "../../history/store.ts";
import { parseAs, parseJson } from "../../model/stored.ts";
import { describeError } from "../../util/errors.ts";
import { StoreError } from "../store.ts";
import type { Script } from "./connection.ts";
import { parseCause } from "./gaps.ts";
import type { StoredFeed } from "./stored.ts";

// history.lua describes the members that are read and written here.

/** How many holdings one step reads of each class: a few milliseconds in Redis, if every class has so many. */
const STEP_HOLDINGS = 200;
const PAGE_MEMBERS = 500;

const text = z.string();
const allocationShape = z.tuple(
  [text, text, text, text.nullable(), text, text, text, text.nullable(), text],
  z.unknown(),
);

/** Reads the history in Redis. It is written by the commit script. */
export class RedisHistory implements HistoryStore {
  readonly keepsMs: number;
  readonly policies: VersionStore = { heads: () => this.#policyHeads(), body: (id) => this.#policyBody(id) };
  readonly #stored: StoredFeed;
  readonly #search: Script;

  constructor(stored: StoredFeed, keepsMs: number) {
    this.keepsMs = keepsMs;
    this.#stored = stored;
    this.#search = stored.connection.script("history", "search");
  }

  async state(): Promise<HistoryState | null> {
    const [member = ""] = await this.#range("[s", "(t", 1);
    const [, since, json = ""] = /^s(\d+) \d+ \d+ (.*)/.exec(member) ?? [];
    const progress = parseAs<Progress>(progressShape, json);
    return progress && { sinceMs: Number(since), progress };
  }

  async *holders(): AsyncGenerator<string[]> {
    for await (const members of this.#pages("[t8", "(t9")) {
      yield members.flatMap((member) => member.split(" ", 3)[2] ?? []);
    }
  }

  async search(search: Search): Promise<{ entries: StoredHolding[]; next: string | null }> {
    const { fromMs, toMs, newestFirst, after } = search;
    const prefixes = new Set(await this.#prefixesFor(search));
    const most = Math.ceil(STEP_HOLDINGS / prefixes.size);
    // `~` sorts after whatever can follow a time or a position.
    const low = after !== null && !newestFirst ? `${after}~` : timeText(0);
    const high = after !== null && newestFirst ? after : `${timeText(toMs)}~`;
    const args = [fromMs, low, high, newestFirst ? "newest" : "oldest", most, ...prefixes];
    const lists = (await this.#search([this.#stored.keys.history], args)) as string[][];
    await search.turn();

    // A list that is full may go on, so all is known only up to the end of the one that stops first.
    const compare = (a: string, b: string): number => comparePositions(a, b, search);
    const ends = lists.flatMap((list) => list.slice(most - 1).map(positionOf));
    const next = ends.sort(compare)[0] ?? null;
    // A holding is found by its job and by that job's parent, and by its node's ID and name.
    const entries = [...new Set(lists.flat())]
      .filter((member) => next === null || compare(positionOf(member), next) <= 0)
      .sort((a, b) => compare(positionOf(a), positionOf(b)))
      .flatMap((member) => parseEntry(member) ?? [])
      .filter((entry) => isFound(entry, search));
    return { entries, next };
  }

  /** The starts of the members that lead to all of a search's matches. */
  async #prefixesFor({ allocations, ips, jobs, nodes }: Search): Promise<string[]> {
    const named = (letter: string) => (name: string) => `${letter}${JSON.stringify(name).replace(/\\./g, "_")} `;
    const byName = jobs?.map(named("j")) ?? nodes?.map(named("n"));
    const exact = allocations?.map((id) => `a${id} `) ?? ips?.map((ip) => `i${ip} `);
    if (exact !== undefined || byName === undefined) return exact ?? ["t"];
    return (await this.#range("[b~", "[b~", 1)).length > 0 ? byName : ["t"];
  }

  async gaps(fromMs: number, most: number): Promise<ClosedGap[]> {
    const members = await this.#range(`[g${timeText(fromMs)}`, "(h", most);
    return members.flatMap((member) => {
      const [, to, from, reason, nodes = ""] = /^g(\d{13}) (\d{1,13}) (\w+)(?: (.*))?$/s.exec(member) ?? [];
      if (to === undefined) return [];
      return { fromMs: Number(from), toMs: Number(to), ...parseCause(reason, parseJson(nodes)) };
    });
  }

  async *#policyHeads(): AsyncGenerator<VersionHead[]> {
    for await (const members of this.#pages("[p", "(q")) {
      yield members.flatMap((member) => parseAs<VersionHead>(versionHeadShape, afterId(member)) ?? []);
    }
  }

  async #policyBody(id: string): Promise<VersionBody | null> {
    const [member = ""] = await this.#range(`[q${id} `, `(q${id}~`, 1);
    return parseAs<VersionBody>(versionBodyShape, afterId(member));
  }

  async *#pages(min: string, max: string): AsyncGenerator<string[]> {
    for (let from = min; ; ) {
      const members = await this.#range(from, max, PAGE_MEMBERS);
      if (members.length === 0) return;
      yield members;
      from = `(${members.at(-1)}`;
    }
  }

  #range(min: string, max: string, most: number): Promise<string[]> {
    const { connection, keys } = this.#stored;
    return connection
      .use((redis) => redis.zrange(keys.history, min, max, "BYLEX", "LIMIT", 0, most))
      .catch((error: unknown) => {
        throw new StoreError(withAdvice(describeError(error)));
      });
  }
}

/** The feed needs none of these rights, so a Redis user may lack them. */
export function withAdvice(problem: string): string {
  return /NOPERM|ACL|can't run/.test(problem) ? `${problem} (grant the user +zadd +zrem +zrange)` : problem;
}

/** The two arguments of `writeHistory` in history.lua. */
export function encodeHistory(write: HistoryWrite, oldestMs: number, most: number): [string, string] {
  const { timeMs, continues, changes } = write;
  const gaps = write.gaps.map(
    ({ fromMs, toMs, reason, nodes }) =>
      `${timeText(toMs)} ${fromMs} ${reason}${nodes ? ` ${JSON.stringify(nodes)}` : ""}`,
  );
  const progress = JSON.stringify(write.progress);
  const policies = (write.policies?.added ?? []).flatMap(({ head, body }) => [
    `p${head.id} ${JSON.stringify(head)}`,
    `q${head.id} ${JSON.stringify(body)}`,
  ]);
  const forgotten = (write.policies?.forgotten ?? []).flatMap((id) => [`p${id} `, `q${id} `]);
  return [
    JSON.stringify({ timeMs, oldestMs: Math.max(0, oldestMs), most, continues, progress, gaps, policies, forgotten }),
    changes.map(encodeChange).join("\n"),
  ];
}

function encodeChange({ id, allocation, held }: Holdings): string {
  if (allocation === null) return `${id}\t\t`;
  const { name, namespace, job, parentJob, group, node } = allocation;
  const fields = [name, namespace, job, parentJob, group, node.id, node.name, node.address, node.datacenter];
  return `${id}\t${held.map(heldText).join()}\t${JSON.stringify(fields)}`;
}

function afterId(member: string): string {
  return member.slice(member.indexOf(" ") + 1);
}

function positionOf(member: string): string {
  return member.slice(2, 21);
}

function parseEntry(member: string): StoredHolding | null {
  const [, from, serial, to, id = "", ip = "", scope, conflict, json = ""] =
    /^t\d(\d{13})(\d{6}) (\d{13}|-) (\S+) (\S+) (\S+) (\d) (.*)/s.exec(member) ?? [];
  const fields = parseAs<z.infer<typeof allocationShape>>(allocationShape, json);
  if (fields === null) return null;
  const [name, namespace, job, parentJob, group, nodeId, nodeName, address, datacenter] = fields;
  return {
    ip,
    scope: scope as StoredHolding["scope"],
    conflict: conflict === "1",
    allocation: {
      id,
      name,
      namespace,
      job,
      parentJob,
      group,
      node: { id: nodeId, name: nodeName, address, datacenter },
    },
    fromMs: Number(from),
    toMs: to === "-" ? null : Number(to),
    serial: Number(serial),
  };
}
