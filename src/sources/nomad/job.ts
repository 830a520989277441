import { z } from "zod";
import {
  type CheckSpec,
  type GroupSpec,
  hasNamespace,
  type ServiceSpec,
  type TaskSpec,
} from "../../evidence/evidence.ts";
import { checkName } from "../../model/checks.ts";
import { publishesMeta } from "../../model/meta.ts";
import { compareText } from "../../model/record.ts";
import { nameSchema } from "./allocation.ts";
import { withinLimits } from "./job-limits.ts";
import { configSchema, configuredPorts, portMap, taskNetwork } from "./task-network.ts";

const text = nameSchema.nullish();
const metaSchema = z.record(z.string(), z.string()).nullish();
const consulSchema = z.object({ Namespace: text, Partition: text, Cluster: text }).nullish();

/** The fields of which Nomad makes a check's ID. Its service is not among them. */
const checkSchema = z.object({
  Name: text,
  TaskName: text,
  Type: text,
  PortLabel: text,
  OnUpdate: text,
  AddressMode: text,
  Interval: z.number().nullish(),
  Timeout: z.number().nullish(),
  Protocol: text,
  Path: text,
  Method: text,
  TLSSkipVerify: z.boolean().nullish(),
});

const serviceSchema = z.object({
  Name: text,
  PortLabel: text,
  AddressMode: text,
  Address: text,
  Provider: text,
  Cluster: text,
  TaskName: text,
  Checks: z.array(checkSchema).nullish(),
});

const taskSchema = z.object({
  Name: nameSchema,
  Driver: text,
  Config: z.preprocess((config) => config ?? {}, configSchema),
  Lifecycle: z.object({ Hook: text }).nullish(),
  Consul: consulSchema,
  Services: z.array(serviceSchema).nullish(),
});

const groupSchema = z.object({
  Name: nameSchema,
  Meta: metaSchema,
  Networks: z.array(z.object({ Mode: text })).nullish(),
  Consul: consulSchema,
  Services: z.array(serviceSchema).nullish(),
  Tasks: z.array(taskSchema).nullish(),
});

/** Parsing keeps only these fields, so the job's secrets go no further than this file. */
const jobSchema = z.object({
  ParentID: text,
  Version: z.number().default(0),
  JobModifyIndex: z.number().default(0),
  Meta: metaSchema,
  ConsulNamespace: text,
  TaskGroups: z.array(groupSchema),
});

type Job = z.infer<typeof jobSchema>;
type Group = z.infer<typeof groupSchema>;
type JobService = z.infer<typeof serviceSchema>;
type Task = z.infer<typeof taskSchema>;

/** One version of a job. */
export interface JobSpec {
  jobModifyIndex: number;
  groups: Map<string, GroupSpec>;
}

/** Raise this when the same job would give another spec, so that stored ones are read again. */
const RULES_VERSION = 5;

/** Reads the little that we keep of a job. */
export class JobReader {
  /** The patterns of `serve --meta`. */
  readonly metaKeys: readonly string[];
  readonly #name: string;

  constructor(metaKeys: readonly string[]) {
    this.metaKeys = [...new Set(metaKeys)].sort(compareText);
    this.#name = [RULES_VERSION, ...this.metaKeys].join(" ");
  }

  parse(json: unknown): JobSpec {
    const job = jobSchema.parse(json);
    const groups = job.TaskGroups.map((group): [string, GroupSpec] => [
      group.Name,
      withinLimits(this.#groupSpec(job, group)),
    ]);
    return { jobModifyIndex: job.JobModifyIndex, groups: new Map(groups) };
  }

  /** False for a spec that another release made, or that was made with other `--meta` keys. */
  isCurrent(spec: GroupSpec): boolean {
    return spec.reader === this.#name;
  }

  #groupSpec(job: Job, group: Group): GroupSpec {
    const network = group.Networks?.[0] === undefined ? null : group.Networks[0].Mode || "host";
    const tasks = (group.Tasks ?? []).sort((a, b) => compareText(a.Name, b.Name));
    const names = tasks.map(({ Name }) => Name);
    const meta = Object.entries({ ...job.Meta, ...group.Meta }).filter(([key]) => publishesMeta(this.metaKeys, key));
    const checkIds = new Map<string, number>();
    const toSpec = (service: JobService, task?: Task): ServiceSpec => ({
      ...serviceSpec(service, job, group, task),
      ...(service.Provider === "nomad" &&
        service.Checks?.length && { nomadChecks: checkSpecs(service, task, checkIds) }),
    });
    return {
      reader: this.#name,
      meta: Object.fromEntries(meta),
      jobVersion: job.Version,
      parentJob: job.ParentID || null,
      network,
      tasks: tasks.map((task) => taskSpec(task, hasNamespace({ network }), names)),
      services: [
        ...(group.Services ?? []).map((service) => toSpec(service)),
        ...tasks.flatMap((task) => (task.Services ?? []).map((service) => toSpec(service, task))),
      ],
    };
  }
}

function taskSpec(
  { Name, Driver, Config, Lifecycle, Services }: Task,
  inNamespace: boolean,
  names: string[],
): TaskSpec {
  const ports = new Set([...configuredPorts(Config), ...(Services ?? []).flatMap(({ PortLabel }) => PortLabel || [])]);
  const network = taskNetwork(Driver ?? "", Config, inNamespace, names);
  return {
    name: Name,
    poststop: Lifecycle?.Hook === "poststop",
    ...(Lifecycle?.Hook && { lifecycle: true }),
    ...network,
    ...(network.network === "own" && Config.port_map.length > 0 && { portMap: portMap(Config) }),
    ...(ports.size > 0 && { ports: [...ports] }),
  };
}

function serviceSpec(service: JobService, job: Job, group: Group, task?: Task): ServiceSpec {
  const mode = service.AddressMode || "auto";
  const provider = service.Provider === "nomad" ? "nomad" : "consul";
  const clusters = [service.Cluster, task?.Consul?.Cluster, group.Consul?.Cluster];
  const tenancy = {
    ns: task?.Consul?.Namespace || group.Consul?.Namespace || job.ConsulNamespace || undefined,
    partition: task?.Consul?.Partition || group.Consul?.Partition || undefined,
    // Nomad writes "default" wherever the job names none.
    cluster: clusters.find((name) => name && name !== "default") ?? undefined,
  };
  return {
    provider,
    task: task?.Name ?? null,
    name: service.Name ?? "",
    portLabel: service.PortLabel ?? "",
    origin: task !== undefined && !service.Address && (mode === "driver" || mode === "auto") ? mode : "other",
    checks: service.Checks?.length ?? 0,
    ...(provider === "consul" && Object.values(tenancy).some(Boolean) && { tenancy }),
  };
}

/** `ids` has the checks of the group's earlier services. */
function checkSpecs({ Checks, TaskName }: JobService, task: Task | undefined, ids: Map<string, number>): CheckSpec[] {
  return (Checks ?? []).map((check) => {
    const fields = JSON.stringify(check);
    const id = ids.get(fields) ?? ids.size;
    ids.set(fields, id);
    return { id, name: checkName(check.Name ?? ""), task: TaskName || (task?.Name ?? null) };
  });
}
