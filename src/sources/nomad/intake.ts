import { z } from "zod";
import type { GroupSpec } from "../../evidence/evidence.ts";
import { type Head, hasLiveTask, hasOutcome, headSchema, type Stub, stubSchema } from "./allocation.ts";
import type { JobReader, JobSpec } from "./job.ts";
import type { Nodes } from "./nodes.ts";
import { allocationSchema, type NomadAllocation, toPlacement } from "./placement.ts";
import type { VersionTable, WantedVersion } from "./table.ts";

/** No two versions of a job share a JobModifyIndex, even across a purge. */
const embeddedJobSchema = z.compile(z.object({ Job: z.object({ JobModifyIndex: z.number() }) }));

/** Turns Nomad's allocations, from the stream or read in full, into placements in the table. It asks Nomad nothing. */
export class Intake {
  readonly #table: VersionTable;
  readonly #nodes: Nodes;
  readonly #jobs: JobReader;
  /** Lets the allocations of one version of a job share what we keep of it. */
  readonly #parsed = new Map<string, JobSpec>();

  constructor(table: VersionTable, nodes: Nodes, jobs: JobReader) {
    this.#table = table;
    this.#nodes = nodes;
    this.#jobs = jobs;
  }

  /** Takes in the payload of an event. Returns what is wanted because of it, if it cannot be placed at once. */
  streamed(json: unknown): WantedVersion | undefined {
    const head = headSchema.parse(json);
    const held = this.#table.held(head.ID);
    if (head.ModifyIndex < (this.#table.wanted.get(head.ID)?.modifyIndex ?? 0)) return;
    if (!this.#isLiveNews(head, json, held)) return;
    const allocation = allocationSchema.safeParse(json).data;
    // The scheduler gives an allocation another version of its job under a new evaluation.
    if (allocation !== undefined && held?.spec && held.evalId === (allocation.EvalID ?? "")) {
      this.#put(allocation, held.spec);
      return;
    }
    this.#table.want(stubSchema.parse(json), allocation);
    return this.#table.wanted.get(head.ID);
  }

  /** Takes in a full allocation, and returns its job if it was of use. Throws if it is malformed. */
  fetched(json: unknown): JobSpec | undefined {
    if (!this.#isLiveNews(headSchema.parse(json), json)) return;
    const allocation = allocationSchema.parse(json);
    const key = `${allocation.Namespace}/${allocation.JobID}/${embeddedJobSchema.parse(json).Job.JobModifyIndex}`;
    const job = this.#parsed.get(key) ?? this.#jobs.parse((json as { Job: unknown }).Job);
    this.#parsed.set(key, job);
    const spec = job.groups.get(allocation.TaskGroup);
    if (spec === undefined) throw new Error("its job has no such group");

    // The stream may have brought a later version while we read.
    const streamed = this.#table.wanted.get(allocation.ID)?.streamed;
    const overtaken =
      streamed && streamed.ModifyIndex > allocation.ModifyIndex && streamed.EvalID === allocation.EvalID;
    this.#put(overtaken ? streamed : allocation, spec);
    return job;
  }

  /** Places a streamed allocation, now that its row in a list has said which version of its job it runs. */
  complete(stub: Stub, job: JobSpec): void {
    const streamed = this.#table.wanted.get(stub.ID)?.streamed;
    // A server that has restarted can replay the birth of an allocation that has ended since.
    if (streamed?.EvalID !== stub.EvalID || hasOutcome(stub) || stub.ClientStatus === "lost") return;
    const spec = job.groups.get(streamed.TaskGroup);
    if (spec?.jobVersion === stub.JobVersion) this.#put(streamed, spec);
  }

  forgetJobs(): void {
    this.#parsed.clear();
  }

  /** An allocation that is over is ended here, from its head alone: the rest of it may not be readable. */
  #isLiveNews(head: Head, json: unknown, held = this.#table.held(head.ID)): boolean {
    if (!this.#table.isNews(head.ID, head.ModifyIndex, held)) return false;
    const over = hasOutcome(head)
      ? !(hasLiveTask(json) && this.#nodes.isUp(head.NodeID))
      : head.ClientStatus === "lost";
    if (over) this.#table.end(head.ID, head.ModifyIndex);
    return !over;
  }

  #put(allocation: NomadAllocation, spec: GroupSpec): void {
    this.#table.put(toPlacement(allocation, spec), (allocation.ModifyTime ?? 0) / 1e6);
  }
}
