import { z } from "zod";
import type { CheckResult, Placement } from "../../evidence/evidence.ts";
import { statusOf } from "../../http/upstream.ts";
import { pause } from "../../loop/pause.ts";
import { Wakeup } from "../../loop/wakeup.ts";
import { LIMITS } from "../../model/limits.ts";
import { checkResult } from "../../protocol/agent-report.ts";
import { describeError } from "../../util/errors.ts";
import type { Source, SourceContext } from "../contract.ts";
import { Monitor } from "../monitor.ts";
import type { NomadApi } from "./api.ts";

/** At most a hundred reads a second. A server passes each on to the allocation's node. */
const SPACING_MS = 10;
/** Nomad runs no check more often than this. */
const INTERVAL_MS = 1_000;
const CONCURRENT_READS = 4;
const TIMEOUT_MS = 2_000;
/** A node that has let a read time out is left alone for this long, or it would soon hold all of our connections. */
const REST_MS = 10_000;
/** One read fails whenever an allocation ends just before it. */
const TRIES = 3;

/** A result's `Output` can hold secrets, and goes no further than this. */
const resultsSchema = z
  .record(
    z.string(),
    z.object({ Task: z.string().optional(), Service: z.string(), Check: z.string(), Status: z.string() }),
  )
  .nullable();

export interface ChecksSink {
  checked(id: string, results: readonly CheckResult[]): void;
  /** Nomad, or a proxy before it, keeps refusing to give this allocation's results. */
  refused(id: string): void;
}

interface Followed extends Pick<Placement, "id" | "namespace"> {
  node: FollowedNode;
  dueAt: number;
  failures: number;
}

interface FollowedNode {
  id: string;
  restsUntil: number;
  /** The allocations whose results are old, each with the error, or with null before its first read. */
  unwell: Map<string, string | null>;
}

/**
 * Reads the results of Nomad's own checks, for the allocations that no agent reports. The servers do not keep them, and
 * no query blocks on them, so each allocation is asked in turn. Those that do not pass have a queue of their own, which
 * gets every other read: in a deploy, a new instance must be found ready before the old one goes.
 */
export class NomadChecks implements Source {
  readonly monitor: Monitor;
  readonly #api: NomadApi;
  readonly #sink: ChecksSink;
  readonly #followed = new Map<string, Followed>();
  readonly #nodes = new Map<string, FollowedNode>();
  readonly #passing = new Set<Followed>();
  readonly #others = new Set<Followed>();
  readonly #wakeup = new Wakeup();
  #turn = 0;

  constructor(api: NomadApi, sink: ChecksSink, context: SourceContext) {
    this.#api = api;
    this.#sink = sink;
    this.monitor = new Monitor("checks", context.log, context.statusChanged);
  }

  get idle(): boolean {
    return this.#followed.size === 0;
  }

  /** `unknown`: nothing is known of its checks, so it is stale until they are read. */
  follow({ id, namespace, nodeId }: Placement, unknown: boolean): void {
    if (this.#followed.has(id)) return;
    const node = this.#nodes.get(nodeId) ?? { id: nodeId, restsUntil: 0, unwell: new Map() };
    const followed = { id, namespace, node, dueAt: 0, failures: 0 };
    this.#nodes.set(nodeId, node);
    this.#followed.set(id, followed);
    this.#others.add(followed);
    if (unknown) this.#mark(followed, null);
    this.#wakeup.notify();
  }

  drop(id: string): void {
    const followed = this.#followed.get(id);
    if (followed === undefined) return;
    this.#followed.delete(id);
    for (const queue of [this.#passing, this.#others]) queue.delete(followed);
    this.#mark(followed, undefined);
  }

  async run(signal: AbortSignal): Promise<void> {
    const reads = new Set<Promise<void>>();
    while (!signal.aborted) {
      const isFull = reads.size >= CONCURRENT_READS;
      const next = isFull ? undefined : this.#takeDue();
      if (next === undefined) {
        await this.#wakeup.wait(signal, isFull ? undefined : this.#untilDueMs());
        continue;
      }
      const read = this.#read(next, signal).finally(() => {
        reads.delete(read);
        this.#wakeup.notify();
      });
      reads.add(read);
      await pause(SPACING_MS, signal);
    }
    await Promise.all(reads);
  }

  #takeDue(): Followed | undefined {
    const now = performance.now();
    for (const queue of this.#turn++ % 2 === 0 ? [this.#others, this.#passing] : [this.#passing, this.#others]) {
      for (const followed of queue) {
        if (followed.dueAt > now) break;
        queue.delete(followed);
        if (followed.node.restsUntil <= now) return followed;
        this.#requeue(followed, queue);
      }
    }
    return undefined;
  }

  #untilDueMs(): number {
    const firsts = [this.#others, this.#passing].map(([first]) => first?.dueAt ?? Number.POSITIVE_INFINITY);
    return Math.min(...firsts) - performance.now();
  }

  #requeue(followed: Followed, queue: Set<Followed>): void {
    followed.dueAt = performance.now() + INTERVAL_MS;
    queue.add(followed);
  }

  async #read(followed: Followed, signal: AbortSignal): Promise<void> {
    const { id, namespace, node } = followed;
    const call = { route: "/v1/client/allocation/:id/checks", params: { id }, query: { namespace } };
    const startedAt = performance.now();
    try {
      const results = toResults(await this.#api.one({ ...call, timeoutMs: TIMEOUT_MS, signal }));
      if (this.#followed.get(id) !== followed) return;
      const passes = results.length > 0 && results.every(({ status }) => status === "passing");
      followed.failures = 0;
      this.#requeue(followed, passes ? this.#passing : this.#others);
      this.#sink.checked(id, results);
      this.monitor.answered();
      this.#mark(followed, undefined);
    } catch (error) {
      if (signal.aborted || this.#followed.get(id) !== followed) return;
      // A timer may fire a moment early.
      const timedOut = performance.now() - startedAt > TIMEOUT_MS * 0.9;
      if (timedOut) node.restsUntil = performance.now() + REST_MS;
      this.#requeue(followed, this.#others);
      if (++followed.failures < TRIES && !timedOut) return;
      this.#mark(followed, describeError(error));
      if (isRefusal(statusOf(error))) this.#sink.refused(id);
    }
  }

  /** Says why an allocation's results are old, or with undefined that they are not. Its whole node is then stale. */
  #mark({ id, node }: Followed, error: string | null | undefined): void {
    if (node.unwell.get(id) === error) return;
    if (error === undefined) node.unwell.delete(id);
    else node.unwell.set(id, error);
    const failure = [...node.unwell.values()].find((each) => each !== null);
    if (failure !== undefined) this.monitor.fail(node.id, failure, true);
    else if (node.unwell.size > 0) this.monitor.expect(node.id, true);
    else this.monitor.forget(node.id);
  }
}

function toResults(json: unknown): readonly CheckResult[] {
  const results = Object.entries(resultsSchema.parse(json) ?? {}).sort(([a], [b]) => (a < b ? -1 : 1));
  return results.slice(0, LIMITS.checks).map(([, result]) => checkResult(result));
}

function isRefusal(status: number | undefined): boolean {
  return status !== undefined && status < 500 && status !== 429;
}
