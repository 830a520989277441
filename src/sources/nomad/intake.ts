import type { Logger } from "pino";
import { z } from "zod";
import { TooLargeError } from "../../http/json.ts";
import { statusOf } from "../../http/upstream.ts";
import { describeError } from "../../model/errors.ts";
import type { Meter } from "../../model/meter.ts";
import { type Head, hasEnded, headSchema } from "./allocation.ts";
import { type NomadApi, notBefore } from "./api.ts";
import { type JobSpec, parseJob } from "./job.ts";
import { JobCache } from "./job-cache.ts";
import { allocationSchema, type NomadAllocation, toPlacement } from "./placement.ts";
import type { Table } from "./table.ts";

/** A node's allocations come in one answer, dead ones too. That is cheaper than single reads from about this many. */
const BULK_FROM = 4;
/** What the stream is waiting for goes before the backlog of a reconcile. */
const URGENT = { priority: 1 };

const embeddedJobSchema = z.object({ Job: z.object({ JobModifyIndex: z.number() }) });

/** Turns Nomad's allocations, from the stream or fetched, into placements in the table. */
export class Intake {
  readonly jobs = new JobCache();
  readonly #api: NomadApi;
  readonly #table: Table;
  readonly #meter: Meter;
  readonly #log: Logger;
  /** The read that the allocations of one plan share. */
  readonly #planReads = new Map<string, Promise<JobSpec | null>>();

  constructor(api: NomadApi, table: Table, meter: Meter, log: Logger) {
    this.#api = api;
    this.#table = table;
    this.#meter = meter;
    this.#log = log;
  }

  /** Takes in the payload of an event. False if the read that it took did not bear the event out. */
  async streamed(json: unknown, signal: AbortSignal): Promise<boolean> {
    const allocation = this.#news(json);
    if (allocation === null) return true;
    await this.#place(allocation, signal);
    return (this.#table.get(allocation.ID)?.modifyIndex ?? 0) >= allocation.ModifyIndex;
  }

  /** At once if its job is known. */
  async #place(allocation: NomadAllocation, signal: AbortSignal): Promise<void> {
    const known = this.#table.get(allocation.ID);
    if (known !== undefined && known.evalId === (allocation.EvalID ?? "")) {
      return this.#table.put(toPlacement(allocation, known.spec), modifiedAtMs(allocation));
    }
    this.#table.expect(allocation);
    const job = this.jobs.get(allocation) ?? (await this.#readPlan(allocation, signal));
    if (job?.groups.has(allocation.TaskGroup)) this.#put(allocation, job);
    else await this.#fetchOne(allocation, new Map(), signal, URGENT);
  }

  /** Fetches what a list showed to be new or changed. */
  async fetch(wanted: Head[], signal: AbortSignal): Promise<void> {
    const jobs = new Map<string, JobSpec>();
    const byNode = new Map<string, Head[]>();
    for (const head of wanted) byNode.get(head.NodeID)?.push(head) ?? byNode.set(head.NodeID, [head]);
    await Promise.all(
      [...byNode].map(async ([nodeId, heads]) => {
        if (heads.length >= BULK_FROM) await this.#fetchNode(nodeId, jobs, signal);
        await Promise.all(heads.map((head) => this.#fetchOne(head, jobs, signal)));
      }),
    );
  }

  /** Logs and counts an allocation that we cannot read. What we knew of it stands. */
  malformed(json: unknown, error: unknown): void {
    this.#meter.malformed();
    const id = headSchema.shape.ID.safeParse((json as Partial<Head> | null)?.ID).data?.slice(0, 64);
    this.#log.error({ id, error: describeError(error) }, "skipped an allocation that cannot be read");
  }

  #readPlan(allocation: NomadAllocation, signal: AbortSignal): Promise<JobSpec | null> {
    const plan = `${allocation.Namespace}/${allocation.JobID}/${allocation.EvalID}/${allocation.DeploymentID}`;
    const read = async (): Promise<JobSpec | null> => {
      const json = await this.#api.reads.add(() => this.#read(allocation, signal), URGENT);
      // Its job is of no use to the others if the allocation has moved on to another plan meanwhile.
      const full = z.object({ EvalID: z.literal(allocation.EvalID ?? ""), Job: z.unknown() }).safeParse(json).data;
      if (full === undefined) return null;
      try {
        const job = parseJob(full.Job);
        this.jobs.set(allocation, job);
        return job;
      } catch {
        return null; // Each allocation is then fetched, and reported, on its own.
      }
    };
    const shared = this.#planReads.get(plan) ?? read().finally(() => this.#planReads.delete(plan));
    this.#planReads.set(plan, shared);
    return shared;
  }

  async #fetchNode(id: string, jobs: Map<string, JobSpec>, signal: AbortSignal): Promise<void> {
    // Not compressed: that would cost Nomad more than half as much again, and a cold start waits for Nomad.
    const call = { route: "/v1/node/:id/allocations", params: { id }, timeoutMs: 30_000, signal };
    try {
      await this.#api.reads.add(async () => {
        for (const json of z.array(z.unknown()).parse(await this.#api.one(call))) this.#fetched(json, jobs);
      });
    } catch (error) {
      // The single reads that follow will do, and will find any one that is too large.
      if (!isTooLarge(error)) throw error;
    }
  }

  async #fetchOne(
    head: Head,
    jobs: Map<string, JobSpec>,
    signal: AbortSignal,
    priority?: typeof URGENT,
  ): Promise<void> {
    const needed = (): boolean => this.#table.isNews(head.ID, head.ModifyIndex);
    if (!needed()) return;
    await this.#api.reads.add(async () => {
      const json = needed() ? await this.#read(head, signal) : undefined;
      if (json !== undefined) this.#fetched(json, jobs);
    }, priority);
  }

  /** The full allocation; undefined if it is gone or too large, which has then been dealt with. */
  async #read({ ID, Namespace, ModifyIndex }: Head, signal: AbortSignal): Promise<unknown> {
    const query = { namespace: Namespace };
    try {
      return await this.#api.one({
        route: "/v1/allocation/:id",
        params: { id: ID },
        query,
        block: notBefore(ModifyIndex),
        signal,
      });
    } catch (error) {
      if (statusOf(error) === 404) this.#table.end(ID, ModifyIndex);
      else if (isTooLarge(error)) this.malformed({ ID }, error);
      else throw error;
      return undefined;
    }
  }

  /** Takes in a full allocation. `jobs` lets the allocations of one job version share what we keep of it. */
  #fetched(json: unknown, jobs: Map<string, JobSpec>): void {
    const allocation = this.#news(json);
    if (allocation === null) return;
    try {
      const key = `${allocation.Namespace}/${allocation.JobID}/${embeddedJobSchema.parse(json).Job.JobModifyIndex}`;
      const job = jobs.get(key) ?? parseJob((json as { Job: unknown }).Job);
      jobs.set(key, job);
      this.#put(allocation, job);
    } catch (error) {
      this.malformed(json, error);
    }
  }

  /** The allocation, if it is alive and newer than what we have. */
  #news(json: unknown): NomadAllocation | null {
    try {
      // The head comes first, so that an allocation can end even when the rest of it cannot be read.
      const head = headSchema.parse(json);
      if (!this.#table.isNews(head.ID, head.ModifyIndex)) return null;
      if (!hasEnded(head)) return allocationSchema.parse(json);
      this.#table.end(head.ID, head.ModifyIndex);
    } catch (error) {
      this.malformed(json, error);
    }
    return null;
  }

  #put(allocation: NomadAllocation, job: JobSpec): void {
    const spec = job.groups.get(allocation.TaskGroup);
    if (spec === undefined) throw new Error("its job has no such group");
    this.#table.put(toPlacement(allocation, spec), modifiedAtMs(allocation));
  }
}

function modifiedAtMs({ ModifyTime }: NomadAllocation): number {
  return (ModifyTime ?? 0) / 1e6;
}

function isTooLarge(error: unknown): boolean {
  return error instanceof Error && error.cause instanceof TooLargeError;
}
