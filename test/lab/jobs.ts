import { IMAGE } from "./docker.ts";

// Builders for Nomad's JSON job format. Each takes `extra`, in that same format, for whatever it does not cover.

export const SECOND_NS = 1e9;

/** Nomad demands Consul 1.8 unless the job has a constraint of its own on the version; conda-forge has 1.7. */
const ANY_CONSUL = { LTarget: "${attr.consul.version}", Operand: "is_set" };

type Service = ReturnType<typeof service>;
type Extra = { Services?: Service[]; [field: string]: unknown };

const constraintsFor = (services: Service[] = []) =>
  services.some(({ Provider }) => Provider === "consul") ? [ANY_CONSUL] : [];

export function service(name: string, provider: "consul" | "nomad", extra: object = {}) {
  return { Name: name, Provider: provider, ...extra };
}

export function task(driver: string, config: object, extra: Extra = {}) {
  return {
    Name: "main",
    Driver: driver,
    Config: config,
    Resources: { CPU: 10, MemoryMB: 32 },
    // Collecting a task's logs costs a 70 MB process.
    LogConfig: { Disabled: true, MaxFiles: 1, MaxFileSizeMB: 1 },
    Constraints: constraintsFor(extra.Services),
    ...extra,
  };
}

export const sleepTask = (extra?: Extra) => task("raw_exec", { command: "/bin/sleep", args: ["86400"] }, extra);

/** Costs no process, but cannot join a group network. `driver_ip` makes it stand in for any custom driver. */
export const mockTask = (config: object = {}, extra?: Extra) =>
  task("mock_driver", { run_for: "24h", ...config }, extra);

/** Its `sleep` is process 1 and ignores SIGTERM, hence the signal. */
export const dockerTask = (config: object = {}, extra?: Extra) =>
  task("docker", { image: IMAGE, ...config }, { KillSignal: "SIGKILL", ...extra });

export interface JobOptions {
  namespace?: string;
  /** The name of the node to run on. */
  node?: string;
  count?: number;
  /** The group's network mode. */
  network?: string;
  /** Dynamic ports: each label's `to`, or 0 for none. */
  ports?: Record<string, number>;
  /** The group's services. A task's go in its own `Services`. */
  services?: Service[];
  tasks?: ReturnType<typeof task>[];
  /** More fields of the group. */
  group?: object;
  /** More fields of the job. */
  extra?: object;
}

/** A service job with one group, `web`, whose one task, `main`, sleeps. */
export function job(id: string, options: JobOptions = {}) {
  const { namespace = "default", node, count = 1, network, ports, services = [], tasks = [sleepTask()] } = options;
  const DynamicPorts = Object.entries(ports ?? {}).map(([Label, To]) => ({ Label, To }));
  return {
    ID: id,
    Name: id,
    Namespace: namespace,
    Type: "service",
    Datacenters: ["*"],
    Constraints: node ? [{ LTarget: "${node.unique.name}", Operand: "=", RTarget: node }] : [],
    TaskGroups: [
      {
        Name: "web",
        Count: count,
        Networks: network || ports ? [{ Mode: network, DynamicPorts }] : [],
        Services: services,
        Constraints: constraintsFor([...services, ...tasks.flatMap((each) => each.Services ?? [])]),
        Tasks: tasks,
        EphemeralDisk: { SizeMB: 10 },
        // No deployment, so that an update replaces every allocation at once.
        Update: { MaxParallel: 0 },
        RestartPolicy: { Attempts: 10, Delay: SECOND_NS / 10, Interval: 60 * SECOND_NS, Mode: "delay" },
        ...options.group,
      },
    ],
    ...options.extra,
  };
}
