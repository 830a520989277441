import { z } from "zod";
import { MAX_DOCUMENT_BYTES, readText, TooLargeError } from "../../http/json.ts";
import { Spool } from "../../http/spool.ts";
import { UpstreamError } from "../../http/upstream.ts";
import { Slices } from "../../loop/slices.ts";
import { Turns } from "../../loop/turns.ts";
import type { Work } from "../../loop/work-queue.ts";
import { describeError } from "../../util/errors.ts";
import type { SourceContext } from "../contract.ts";
import type { Monitor } from "../monitor.ts";
import { stubSchema } from "./allocation.ts";
import { type NomadApi, notBefore } from "./api.ts";
import type { Backlog } from "./backlog.ts";
import type { Intake } from "./intake.ts";
import type { JobSpec } from "./job.ts";
import type { ListOutcome } from "./list.ts";
import { unlessPurged } from "./purge.ts";
import { RepeatedJobs } from "./repeated-jobs.ts";
import type { VersionTable, WantedVersion } from "./table.ts";

/** A node's allocations come in one answer. That is cheaper than single reads from about this many. */
const BULK_FROM = 4;
/** The answer also has all that are dead or unchanged, each with its whole job. So most of it must be wanted. */
const BULK_SHARE = 2 / 3;
/** Large jobs are read an allocation at a time. */
const MAX_BULK_BYTES = 16 * 2 ** 20;
/** What the stream is waiting for goes before the backlog of a list. */
const URGENT = 1;
const STILL_ADDING = "the rest of the list";

interface ReadsParts {
  api: NomadApi;
  table: VersionTable;
  intake: Intake;
  backlog: Backlog;
  monitor: Monitor;
}

/**
 * Reads the allocations that are wanted. Each has a key of its own, which is retried until it works, and which makes
 * only that allocation stale. A node's key and a plan's are shortcuts for many at once, and are tried only once.
 */
export class Reads {
  readonly #parts: ReadsParts;
  readonly #context: SourceContext;
  /** The allocations that wait for each shortcut, by its key. */
  readonly #waiting = new Map<string, string[]>();
  readonly #jobs = new RepeatedJobs();
  /** A node's answer takes milliseconds, and several arrive at once. */
  readonly #turns = new Turns();
  readonly #spool = new Spool(MAX_BULK_BYTES);

  constructor(parts: ReadsParts, context: SourceContext) {
    this.#parts = parts;
    this.#context = context;
  }

  /** Reads what an event could not tell. */
  forEvent({ id, streamed }: WantedVersion): void {
    const evalId = streamed?.EvalID;
    if (evalId) this.#shortcut(`plan/${evalId}`, [id], URGENT, (ids, signal) => this.#readPlan(evalId, ids, signal));
    else this.#single(id, URGENT);
  }

  /** Reads what a list showed to be new or changed. Only a `whole` one tells what a node's answer would weigh. */
  async forList(nodes: ListOutcome["nodes"], whole: boolean): Promise<void> {
    const { api, backlog, intake } = this.#parts;
    intake.forgetJobs();
    // Without this, the backlog could run empty between two slices, and the list would count as read.
    backlog.add([STILL_ADDING]);
    const singles: string[] = [];
    await new Slices().each(nodes, ([nodeId, { rows, wanted }]) => {
      backlog.add(this.#stillWanted(wanted));
      if (whole && wanted.length >= Math.max(BULK_FROM, rows * BULK_SHARE)) {
        this.#shortcut(`node/${nodeId}`, wanted, 0, (_, signal) => this.#readNode(nodeId, signal));
      } else for (const id of wanted) singles.push(id);
    });
    void api.queue.addAll(this.#singles(singles));
    backlog.tried(STILL_ADDING);
  }

  /** The allocation is no longer wanted. */
  settled(id: string): void {
    const { api, backlog, intake, monitor } = this.#parts;
    api.queue.drop(`allocation/${id}`);
    monitor.forget(`allocation/${id}`);
    backlog.tried(id);
    if (!backlog.empty) return;
    intake.forgetJobs();
    this.#jobs.forget();
    this.#spool.release();
  }

  #single(id: string, priority: number): void {
    this.#parts.api.queue.add(`allocation/${id}`, this.#work(id, priority));
  }

  *#singles(ids: string[]): Iterable<[string, Work]> {
    for (const id of ids) if (this.#parts.table.wanted.has(id)) yield [`allocation/${id}`, this.#work(id, 0)];
  }

  #work(id: string, priority: number): Work {
    const { backlog, monitor, table } = this.#parts;
    return {
      priority,
      run: async (signal) => {
        const asked = table.wanted.get(id);
        if (asked === undefined) return;
        await this.#read(asked, signal);
        // We read from the leader, which can lag the server that streams. Newer news than `asked` adds the key again.
        if (table.wanted.get(id) === asked) throw new Error("Nomad's leader does not have its latest change yet");
      },
      failed: (error) => {
        if (isMalformed(error)) this.#context.meter.malformed();
        const wanted = table.wanted.get(id);
        if (wanted !== undefined) monitor.failAllocation(`allocation/${id}`, error, wanted);
        backlog.tried(id);
      },
    };
  }

  /** Whatever the shortcut leaves wanted, for whatever reason, is then read singly. */
  #shortcut(
    key: string,
    ids: string[],
    priority: number,
    read: (ids: string[], signal: AbortSignal) => Promise<void>,
  ): void {
    const earlier = this.#waiting.get(key) ?? [];
    for (const id of ids) earlier.push(id);
    this.#waiting.set(key, earlier);
    const run = async (signal: AbortSignal): Promise<void> => {
      const waiting = this.#stillWanted(this.#waiting.get(key) ?? []);
      this.#waiting.delete(key);
      try {
        if (waiting.length > 0) await read(waiting, signal);
      } catch (error) {
        this.#context.log.debug({ key, error: describeError(error) }, "reading allocations one by one instead");
      }
      for (const id of this.#stillWanted(waiting)) this.#single(id, priority);
    };
    this.#parts.api.queue.add(key, { priority, run });
  }

  async #read(wanted: WantedVersion, signal: AbortSignal): Promise<JobSpec | undefined> {
    const { api, intake, table } = this.#parts;
    const { id, namespace, modifyIndex } = wanted;
    const query = { namespace: namespace ?? undefined };
    const call = { route: "/v1/allocation/:id", params: { id }, query, block: notBefore(modifyIndex), signal };
    const read = api.get(call, async (body) => this.#jobs.parse(await readText(body, MAX_DOCUMENT_BYTES)));
    const json = await unlessPurged(api, table, wanted, signal, read);
    return json === undefined ? undefined : intake.fetched(json);
  }

  /**
   * An event has neither the allocation's job nor its version. So one allocation of the plan is read in full, and the
   * evaluation's list says which others run the same version. Not all do: beside a canary, Nomad places the old one.
   */
  async #readPlan(evalId: string, ids: string[], signal: AbortSignal): Promise<void> {
    const { api, intake, table } = this.#parts;
    const first = table.wanted.get(ids[0] ?? "");
    const job = first && (await this.#read(first, signal));
    if (first === undefined || job === undefined || this.#stillWanted(ids).length === 0) return;
    const query = { namespace: first.namespace ?? undefined };
    const call = { route: "/v1/evaluation/:id/allocations", params: { id: evalId }, query, gzip: true, signal };
    for (const stub of (await api.list(call, stubSchema)).rows) intake.complete(stub, job);
  }

  async #readNode(id: string, signal: AbortSignal): Promise<void> {
    // Not compressed: that would cost Nomad more than half as much again, and a cold start waits for Nomad.
    const call = { route: "/v1/node/:id/allocations", params: { id }, timeoutMs: 30_000, signal };
    await this.#parts.api.get(call, (body) =>
      this.#spool.hold(body, (answer) => this.#turns.run(() => this.#takeAll(answer))),
    );
  }

  /** It is one step, so that nothing which was parsed waits for a turn and so reaches the collector's old generation. */
  #takeAll(answer: Buffer): void {
    for (const json of z.array(z.unknown()).parse(this.#jobs.parse(answer.toString()))) {
      try {
        this.#parts.intake.fetched(json);
      } catch {
        // It stays wanted, and its own read reports it.
      }
    }
  }

  #stillWanted(ids: Iterable<string>): string[] {
    return [...ids].filter((id) => this.#parts.table.wanted.has(id));
  }
}

function isMalformed(error: unknown): boolean {
  const cause = error instanceof UpstreamError ? error.cause : error;
  return cause instanceof z.ZodError || cause instanceof SyntaxError || cause instanceof TooLargeError;
}
