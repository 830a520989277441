import { z } from "zod";
import { type GroupSpec, hasNamespace, type ServiceSpec, type TaskSpec } from "../../evidence/evidence.ts";
import { compareText } from "../../model/record.ts";

const text = z.string().nullish();

const serviceSchema = z.object({ Name: text, PortLabel: text, AddressMode: text, Address: text, Provider: text });

const taskSchema = z.object({
  Name: z.string(),
  Driver: text,
  Config: z.object({ network_mode: z.unknown().optional() }).nullish(),
  Lifecycle: z.object({ Hook: text }).nullish(),
  Services: z.array(serviceSchema).nullish(),
});

/** Parsing keeps only these fields, so the job's secrets go no further than here. */
const jobSchema = z.object({
  ParentID: text,
  Version: z.number().default(0),
  JobModifyIndex: z.number().default(0),
  TaskGroups: z.array(
    z.object({
      Name: z.string(),
      Networks: z.array(z.object({ Mode: text })).nullish(),
      Services: z.array(serviceSchema).nullish(),
      Tasks: z.array(taskSchema).nullish(),
    }),
  ),
});

/** One version of a job. */
export interface JobSpec {
  jobModifyIndex: number;
  groups: Map<string, GroupSpec>;
}

const DRIVERS_WITHOUT_NETWORK = new Set(["exec", "exec2", "java", "raw_exec"]);
const CONTAINER_DRIVERS = new Set(["docker", "podman"]);
/** Container networks that every node makes for itself, with the same range. */
const DEFAULT_NETWORKS = /^(|default|bridge|podman|nat|slirp4netns(:.*)?|pasta(:.*)?)$/;

export function parseJob(json: unknown): JobSpec {
  const job = jobSchema.parse(json);
  const groups = job.TaskGroups.map(({ Name, Networks, Services, Tasks }): [string, GroupSpec] => {
    const network = Networks?.[0] === undefined ? null : Networks[0].Mode || "host";
    const tasks = (Tasks ?? []).sort((a, b) => compareText(a.Name, b.Name));
    const services = [
      ...(Services ?? []).map((service) => serviceSpec(service, null)),
      ...tasks.flatMap((task) => (task.Services ?? []).map((service) => serviceSpec(service, task.Name))),
    ];
    return [
      Name,
      {
        jobVersion: job.Version,
        parentJob: job.ParentID || null,
        network,
        tasks: tasks.map((task) => taskSpec(task, hasNamespace({ network }))),
        services,
      },
    ];
  });
  return { jobModifyIndex: job.JobModifyIndex, groups: new Map(groups) };
}

function taskSpec({ Name, Driver, Config, Lifecycle }: z.infer<typeof taskSchema>, inNamespace: boolean): TaskSpec {
  const task = { name: Name, poststop: Lifecycle?.Hook === "poststop" };
  if (!CONTAINER_DRIVERS.has(Driver ?? "")) {
    const shared = inNamespace || DRIVERS_WITHOUT_NETWORK.has(Driver ?? "");
    return { ...task, network: shared ? "shared" : "unknown", scope: "cluster" };
  }
  const mode = typeof Config?.network_mode === "string" ? Config.network_mode : "";
  const shared = mode === "host" || (mode === "" && inNamespace);
  return {
    ...task,
    network: shared ? "shared" : mode.includes("${") ? "unknown" : "own",
    scope: DEFAULT_NETWORKS.test(mode) ? "node" : "cluster",
  };
}

function serviceSpec(service: z.infer<typeof serviceSchema>, task: string | null): ServiceSpec {
  const mode = service.AddressMode || "auto";
  return {
    provider: service.Provider === "nomad" ? "nomad" : "consul",
    task,
    name: service.Name ?? "",
    portLabel: service.PortLabel ?? "",
    origin: task !== null && !service.Address && (mode === "driver" || mode === "auto") ? mode : "other",
  };
}
