import PQueue from "p-queue";
import { z } from "zod";
import { readJson } from "../http/json.ts";
import { readJsonArray } from "../http/json-array.ts";
import { type Call, statusOf, type Upstream } from "../http/upstream.ts";
import { cutName, firstWithin, LIMITS } from "../model/limits.ts";
import { publishesMeta } from "../model/meta.ts";
import type { Problem } from "../policy/answers.ts";
import type { Workload } from "../protocol/policy-selector.ts";
import type { LabelledPort } from "../protocol/ports.ts";

/** For the list, and again for all of the reads. A job that is not read by then is left for the next caller. */
const TIMEOUT_MS = 8_000;
const CONCURRENT_READS = 4;
/** Nomad chooses a dynamic port from here upwards. Until it has, any of those will do to stand for it. */
const FIRST_DYNAMIC_PORT = 20_000;

const stubSchema = z.object({
  Namespace: z.string(),
  ID: z.string(),
  Stop: z.boolean().nullish(),
  JobModifyIndex: z.number(),
  JobSummary: z.object({ Summary: z.record(z.string(), z.object({ Running: z.number() })).nullish() }).nullish(),
});

const metaSchema = z.record(z.string(), z.string()).nullish();
const portsSchema = z.array(z.object({ Label: z.string(), Value: z.number(), To: z.number() })).nullish();
const networksSchema = z.array(z.object({ ReservedPorts: portsSchema, DynamicPorts: portsSchema })).nullish();

/** Parsing keeps only these fields, so the job's secrets go no further than this file. */
const jobSchema = z.object({
  Meta: metaSchema,
  Periodic: z.object({}).nullish(),
  ParameterizedJob: z.object({}).nullish(),
  TaskGroups: z.array(z.object({ Name: z.string(), Meta: metaSchema, Networks: networksSchema })),
});

type Stub = z.infer<typeof stubSchema>;

/** What a group's allocations would be, if it had any. */
export interface RegisteredGroup extends Workload {
  ports: LabelledPort[];
}

export interface Registered {
  /** Those of each job with a group that does not run. */
  groups: RegisteredGroup[];
  /** Why some are missing. No message names the operator's servers. */
  problems: Problem[];
}

/**
 * Asks Nomad for the jobs that are registered and do not run: periodic, parameterized and stopped ones. Only previews
 * and the matrix need them, so nothing is followed, and an answer is never older than its question.
 */
export class RegisteredJobs {
  readonly #nomad: Upstream;
  readonly #region: string | undefined;
  readonly #signal: AbortSignal;
  /** One reading runs at a time, and all who ask meanwhile share the next. */
  readonly #readings = new PQueue({ concurrency: 1 });
  #next: Promise<Registered> | null = null;
  /** By the job's version and the meta keys that were kept of it. */
  #known = new Map<string, RegisteredGroup[]>();

  constructor(nomad: Upstream, region: string | undefined, signal: AbortSignal) {
    this.#nomad = nomad;
    this.#region = region;
    this.#signal = signal;
  }

  read(metaKeys: readonly string[]): Promise<Registered> {
    this.#next ??= this.#readings.add(async () => {
      // The queue may start this at once, before `#next` has been set.
      await Promise.resolve();
      this.#next = null;
      try {
        return await this.#readAll(await this.#list(), metaKeys);
      } catch (error) {
        const why = statusOf(error) === 403 ? "the service's Nomad token lacks list-jobs" : "Nomad does not list them";
        return { groups: [], problems: [{ namespace: null, message: `jobs that do not run are not counted: ${why}` }] };
      }
    });
    return this.#next;
  }

  async #list(): Promise<Stub[]> {
    const stubs: Stub[] = [];
    const call = this.#call({ route: "/v1/jobs", query: { namespace: "*", filter: 'ParentID == ""' } });
    await this.#nomad.request(call, (body) =>
      readJsonArray(body, (element) => {
        const stub = stubSchema.parse(element);
        const groups = Object.values(stub.JobSummary?.Summary ?? {});
        if (stub.Stop || groups.length === 0 || groups.some(({ Running }) => Running === 0)) stubs.push(stub);
      }),
    );
    return stubs;
  }

  async #readAll(stubs: Stub[], metaKeys: readonly string[]): Promise<Registered> {
    const deadline = performance.now() + TIMEOUT_MS;
    const known = new Map<string, RegisteredGroup[]>();
    const unread = new Map<string, string>();
    const reads = stubs.map((stub) => async () => {
      const key = JSON.stringify([stub.Namespace, stub.ID, stub.JobModifyIndex, metaKeys]);
      const groups = this.#known.get(key) ?? (performance.now() < deadline ? await this.#job(stub, metaKeys) : null);
      if (groups === null) unread.set(stub.Namespace, cutName(stub.ID));
      else known.set(key, groups);
    });
    await new PQueue({ concurrency: CONCURRENT_READS }).addAll(reads);
    this.#known = known;
    const problems = Array.from(unread, ([namespace, job]) => ({
      namespace,
      message: `some jobs that do not run are not counted, such as ${namespace}/${job}: they could not be read`,
    }));
    return { groups: [...known.values()].flat(), problems };
  }

  /** Null if it cannot be read. */
  async #job(stub: Stub, metaKeys: readonly string[]): Promise<RegisteredGroup[] | null> {
    const call = { route: "/v1/job/:id", params: { id: stub.ID }, query: { namespace: stub.Namespace } };
    try {
      const job = await this.#nomad.request(this.#call(call), async (body) => jobSchema.parse(await readJson(body)));
      return groupsOf(stub, job, metaKeys);
    } catch (error) {
      return statusOf(error) === 404 ? [] : null;
    }
  }

  #call(call: Omit<Call, "signal">): Call {
    return { ...call, query: { ...call.query, region: this.#region }, timeoutMs: TIMEOUT_MS, signal: this.#signal };
  }
}

function groupsOf(stub: Stub, job: z.infer<typeof jobSchema>, metaKeys: readonly string[]): RegisteredGroup[] {
  const id = cutName(stub.ID);
  const child = job.ParameterizedJob ? "dispatch" : job.Periodic ? "periodic" : null;
  const names = child === null ? { job: id, parentJob: null } : { job: `${id}/${child}-0`, parentJob: id };
  return job.TaskGroups.map(({ Name, Meta, Networks }) => {
    const meta = Object.entries({ ...job.Meta, ...Meta }).filter(([key]) => publishesMeta(metaKeys, key));
    const ports = (Networks ?? []).flatMap((each) => [...(each.ReservedPorts ?? []), ...(each.DynamicPorts ?? [])]);
    return {
      namespace: stub.Namespace,
      ...names,
      group: cutName(Name),
      meta: Object.fromEntries(firstWithin(meta, LIMITS.meta, ([key, value]) => key.length + value.length)),
      ports: ports.slice(0, LIMITS.ports).map(({ Label, Value, To }, i) => ({
        label: cutName(Label),
        port: To > 0 ? To : Value || FIRST_DYNAMIC_PORT + i,
      })),
    };
  });
}
