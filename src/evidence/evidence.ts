import type { NetInterface } from "../model/agent-report.ts";
import type { Allocation, Port, Provider, Scope, Service } from "../model/record.ts";
import type { TaskRun } from "../model/task-run.ts";

/**
 * All that we know about one live allocation; its record is derived from this. It is never changed in place.
 * Redis keeps it beside the record for the next writer, so its shape is part of the stored format.
 */
export interface Evidence {
  placement: Placement;
  registrations: readonly Registration[];
  claims: readonly Claim[];
  sighting: Sighting | null;
}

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
  /** Of the group's network namespace. */
  ips: readonly string[];
  interface: string | null;
  hostIps: readonly string[];
  ports: Port[];
  runs: readonly (TaskRun & { task: string })[];
  spec: GroupSpec;
}

/** The little that we keep of a job: nothing of its environment, templates or driver config. */
export interface GroupSpec {
  jobVersion: number;
  parentJob: string | null;
  network: string | null;
  tasks: TaskSpec[];
  services: ServiceSpec[];
}

export interface TaskSpec {
  name: string;
  /** `shared`: the group's or the host's. `own`: a container's. `unknown`: only its driver can tell. */
  network: "shared" | "own" | "unknown";
  /** Of an address that its driver gives. */
  scope: Scope;
  poststop: boolean;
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
}

export interface Registration {
  /** The part of the service ID after the allocation's: `<task>-<service>-<port label>`. */
  key: string;
  /** The provider's index of its last change. */
  version: number;
  service: Service;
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
}

/** What the node's agent has seen. */
export interface Sighting {
  /** The agent is answering and can read the client's state, so any driver's address will be seen. */
  watched: boolean;
  interfaces: readonly NetInterface[] | null;
  tasks: readonly TaskSighting[];
}

export interface TaskSighting {
  task: string;
  startedUs: number;
  driverIp: string | null;
  interfaces: readonly NetInterface[] | null;
}

export function runOf(placement: Placement, task: string): TaskRun {
  return placement.runs.find((run) => run.task === task) ?? { phase: "waiting", endedUs: 0 };
}

export function hasNamespace({ network }: Pick<GroupSpec, "network">): boolean {
  return network !== null && network !== "host";
}
