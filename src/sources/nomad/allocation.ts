import { z } from "zod";
import type { GroupSpec, Placement } from "../../model/evidence.ts";
import { canonicalIp, workloadIp } from "../../model/ip.ts";
import type { Port } from "../../model/record.ts";
import { leanPlacement } from "../../model/sharing.ts";
import { taskRun, taskStateSchema } from "../../model/task-run.ts";

const text = z.string().nullish();
const number = z.number().nullish();

const portsSchema = z.array(z.object({ Label: z.string(), Value: z.number(), To: number, HostIP: text })).nullish();
const networksSchema = z.array(z.object({ IP: text, ReservedPorts: portsSchema, DynamicPorts: portsSchema })).nullish();

/** What the list, the stream and a full read all have. */
export const headSchema = z.object({
  ID: z.string().min(1),
  Namespace: z.string(),
  JobID: z.string(),
  NodeID: z.string(),
  ModifyIndex: z.number(),
  ClientStatus: text,
});

export const stubSchema = headSchema.extend({ JobVersion: number });

export const allocationSchema = headSchema.extend({
  Name: text,
  NodeName: text,
  TaskGroup: z.string(),
  EvalID: text,
  DeploymentID: text,
  DesiredStatus: text,
  AllocModifyIndex: number,
  ModifyTime: number,
  NetworkStatus: z.object({ InterfaceName: text, Address: text, AddressIPv6: text }).nullish(),
  TaskStates: z.record(z.string(), taskStateSchema.nullable()).nullish(),
  AllocatedResources: z
    .object({
      Shared: z.object({ Networks: networksSchema, Ports: portsSchema }).nullish(),
      Tasks: z.record(z.string(), z.object({ Networks: networksSchema }).nullable()).nullish(),
    })
    .nullish(),
});

export type Head = z.infer<typeof headSchema>;
export type Stub = z.infer<typeof stubSchema>;
export type NomadAllocation = z.infer<typeof allocationSchema>;

/** Only the client's word, or `lost`, ends an allocation: one that was merely told to stop still holds its address. */
export function hasEnded({ ClientStatus }: Head): boolean {
  return ClientStatus === "complete" || ClientStatus === "failed" || ClientStatus === "lost";
}

export function toPlacement(allocation: NomadAllocation, spec: GroupSpec): Placement {
  const { NetworkStatus: status, AllocatedResources: resources } = allocation;
  // Tasks have networks of their own only in jobs written before Nomad 0.12.
  const taskNetworks = Object.values(resources?.Tasks ?? {}).flatMap((task) => task?.Networks ?? []);
  const ports = [
    ...(resources?.Shared?.Ports ?? []),
    ...taskNetworks.flatMap(({ IP, ReservedPorts, DynamicPorts }) =>
      [...(ReservedPorts ?? []), ...(DynamicPorts ?? [])].map((port) => ({ ...port, HostIP: IP })),
    ),
  ].map(
    ({ Label, Value, To, HostIP }): Port => ({
      label: Label,
      hostIp: canonicalIp(HostIP ?? ""),
      hostPort: Value,
      port: To != null && To > 0 ? To : Value,
    }),
  );
  const networkIps = [...(resources?.Shared?.Networks ?? []), ...taskNetworks].map(({ IP }) => canonicalIp(IP ?? ""));
  return leanPlacement({
    id: allocation.ID,
    name: allocation.Name ?? "",
    namespace: allocation.Namespace,
    job: allocation.JobID,
    group: allocation.TaskGroup,
    nodeId: allocation.NodeID,
    nodeName: allocation.NodeName ?? "",
    modifyIndex: allocation.ModifyIndex,
    evalId: allocation.EvalID ?? "",
    state: stateOf(allocation),
    ips: distinct([workloadIp(status?.Address ?? ""), workloadIp(status?.AddressIPv6 ?? "")]),
    interface: status?.InterfaceName || null,
    hostIps: distinct([...ports.map(({ hostIp }) => hostIp), ...networkIps]),
    ports,
    runs: Object.entries(allocation.TaskStates ?? {}).map(([task, state]) => ({ task, ...taskRun(state ?? {}) })),
    spec,
  });
}

function stateOf({ ClientStatus, DesiredStatus }: NomadAllocation): Placement["state"] {
  if (ClientStatus === "unknown") return "disconnected";
  if (DesiredStatus === "stop" || DesiredStatus === "evict") return "stopping";
  return ClientStatus === "running" ? "running" : "starting";
}

function distinct(ips: (string | null)[]): readonly string[] {
  return [...new Set(ips.filter((ip) => ip !== null))];
}
