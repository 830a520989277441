import type { Cidr } from "../model/ip.ts";
import type { OverLimit } from "../model/over-limit.ts";
import type { Allocation, Port, Provider, Scope, Service } from "../model/record.ts";
import type { TaskRun } from "../model/task-run.ts";
import type { Check, NetInterface } from "../protocol/agent-report.ts";

/**
 * All that we know about one live allocation; its record is derived from this. It is never changed in place.
 * Redis keeps it beside the record for the next writer, so its shape is part of the stored format. What release 0.1
 * stored lacks the fields that are optional here.
 */
export interface Evidence {
  placement: Placement;
  registrations: readonly Registration[];
  claims: readonly Claim[];
  sighting: Sighting | null;
  /** The results of Nomad's own checks as its API gives them, while no agent sees them. */
  checks?: readonly CheckResult[];
}

export type CheckResult = Omit<Check, "allocationId">;

/** What Nomad's servers say about an allocation. */
export interface Placement {
  id: string;
  name: string;
  namespace: string;
  job: string;
  group: string;
  nodeId: string;
  nodeName: string;
  modifyIndex: number;
  /** Changes when the allocation is updated in place, and so tells when `spec` must be read again. */
  evalId: string;
  state: Allocation["state"];
  canary?: boolean;
  /** Of the group's network namespace. */
  ips: readonly string[];
  interface: string | null;
  hostIps: readonly string[];
  ports: Port[];
  /** It has more than their limit. */
  portsLeftOut?: true;
  runs: readonly (TaskRun & { task: string })[];
  spec: GroupSpec;
}

/** The little that we keep of a job: nothing of its environment, templates or driver config. */
export interface GroupSpec {
  /** Names the rules and the `--meta` keys by which the job was read: see `JobReader.isCurrent`. */
  reader?: string;
  meta?: Allocation["meta"];
  jobVersion: number;
  parentJob: string | null;
  network: string | null;
  tasks: TaskSpec[];
  services: ServiceSpec[];
  overLimit?: OverLimit[];
}

export interface TaskSpec {
  name: string;
  /**
   * `shared`: the group's or the host's. `own`: a container's. `joined`: another task's. `none`: only loopback.
   * `unknown`: only its driver can tell. A container whose mode the node fills in counts as `own` until it is seen.
   */
  network: "shared" | "own" | "joined" | "none" | "unknown";
  /** The task whose network it has joined. */
  joins?: string;
  /** The labels of the ports that it listens on. They may hold `${…}`. */
  ports?: string[];
  /** Its container's port for each label of its own `network` block. */
  portMap?: Record<string, number>;
  /** Of an address that its driver gives. */
  scope: Scope;
  poststop: boolean;
  /** It has a `lifecycle` block, so it is not a main task. */
  lifecycle?: true;
}

export interface ServiceSpec {
  provider: Provider;
  /** Null for the group's own. */
  task: string | null;
  /** These two may hold `${…}`, which the node fills in. */
  name: string;
  portLabel: string;
  /** Where the advertised address comes from: `auto` is the driver's or the host's, `other` is never the driver's. */
  origin: "driver" | "auto" | "other";
  /** How many checks it has. */
  checks?: number;
  /** Those checks, if Nomad runs them. */
  nomadChecks?: CheckSpec[];
  /** Where in Consul Enterprise the job asks for it to be registered. */
  tenancy?: Tenancy & { cluster?: string | undefined };
}

export interface CheckSpec {
  /** The same for all checks of the group that Nomad runs as one. */
  id: number;
  /** It may hold `${…}`. */
  name: string;
  /** The task that its results name. */
  task: string | null;
}

export interface Tenancy {
  ns?: string | undefined;
  partition?: string | undefined;
}

export interface Registration {
  /** The part of the service ID after the allocation's: `<task>-<service>-<port label>`. */
  key: string;
  /** The provider's index of its last change. */
  version: number;
  service: Omit<Service, "health">;
  /** Its allocation has too many of these, so its tags, or some of its fellows, are left out. */
  overLimit?: "tags" | "services";
  /** In Consul: how many checks of its own it has, and whether one of those or of its node's is critical. */
  checks?: { count: number; failing: boolean; failingNames?: string[] };
}

/** What one of a task's registrations has proved. It outlives the registration for as long as the run lasts. */
export interface Claim {
  provider: Provider;
  key: string;
  task: string;
  /** Null when this version of the registration proves nothing. */
  ip: string | null;
  /** The version that it came from. No later run may use the same one. */
  version: number;
  /** Names the run that it belongs to: see `TaskRun`. */
  endedUs: number;
  /** It replaced another address. A driver gives one a run, so it comes from a run that Nomad has yet to report. */
  early: boolean;
  /** Several of the job's services could have made it. Their other registrations may yet tell which one did. */
  undecided?: true;
}

/** What the node's agent has seen. */
export interface Sighting {
  /** The agent is answering and can read the client's state, so any driver's address will be seen. */
  watched: boolean;
  interfaces: readonly NetInterface[] | null;
  /** Addresses of the group's namespace that the kernel refused, because another machine has them. */
  duplicates?: readonly string[] | undefined;
  tasks: readonly TaskSighting[];
  /** The results of Nomad's own checks. Absent when the agent does not see them. */
  checks?: readonly CheckResult[] | undefined;
}

export interface TaskSighting {
  task: string;
  startedUs: number;
  driverIp: string | null;
  interfaces: readonly NetInterface[] | null;
  joins?: string;
  onHost?: true;
}

/** What the operator has told the service, and what it reads. */
export interface ResolveSettings {
  region: string;
  /** Ranges whose scope the operator has set, the narrowest first. */
  scopes: { cidr: Cidr; scope: Scope }[];
  consul: boolean;
  consulTenancy?: Tenancy | undefined;
}

export function runOf(placement: Placement, task: string): TaskRun {
  return placement.runs.find((run) => run.task === task) ?? { phase: "waiting", endedUs: 0 };
}

export function hasNamespace({ network }: Pick<GroupSpec, "network">): boolean {
  return network !== null && network !== "host";
}
