import { z } from "zod";
import type { GroupSpec, Placement } from "../../evidence/evidence.ts";
import { couldBecome } from "../../evidence/variables.ts";
import { canonicalIp, workloadIp } from "../../model/ip.ts";
import { cutName, firstWithin, isCut, LIMITS } from "../../model/limits.ts";
import { compareText, type Port } from "../../model/record.ts";
import { taskRun, taskStateSchema } from "../../model/task-run.ts";
import { headSchema, nameSchema } from "./allocation.ts";

const text = z.string().nullish();
const number = z.number().nullish();

const portSchema = z.object({ Label: nameSchema, Value: z.number(), To: number, HostIP: text });
/** One more than the limit, which shows that it is passed. */
const portsSchema = z
  .array(portSchema)
  .transform((ports) => ports.slice(0, LIMITS.ports + 1))
  .nullish();
const networksSchema = z.array(z.object({ IP: text, ReservedPorts: portsSchema, DynamicPorts: portsSchema })).nullish();

export const allocationSchema = z.compile(
  headSchema.extend({
    /** `<job>.<group>[<index>]` */
    Name: z
      .string()
      .transform((name) => cutName(name, 3 * LIMITS.name))
      .nullish(),
    NodeName: text,
    TaskGroup: nameSchema,
    EvalID: text,
    DeploymentID: text,
    DeploymentStatus: z.object({ Canary: z.boolean().nullish() }).nullish(),
    DesiredStatus: text,
    AllocModifyIndex: number,
    ModifyTime: number,
    NetworkStatus: z.object({ InterfaceName: text, Address: text, AddressIPv6: text }).nullish(),
    TaskStates: z.record(nameSchema, taskStateSchema.nullable()).nullish(),
    AllocatedResources: z
      .object({
        Shared: z.object({ Networks: networksSchema, Ports: portsSchema }).nullish(),
        Tasks: z.record(nameSchema, z.object({ Networks: networksSchema }).nullable()).nullish(),
      })
      .nullish(),
  }),
);

export type NomadAllocation = z.infer<typeof allocationSchema>;

/** What we keep of an allocation that Nomad has given in full. */
export function toPlacement(allocation: NomadAllocation, spec: GroupSpec): Placement {
  const { NetworkStatus: status, AllocatedResources: resources } = allocation;
  // Tasks have networks of their own only in jobs written before Nomad 0.12.
  const taskNetworks = Object.entries(resources?.Tasks ?? {}).flatMap(([task, its]) =>
    (its?.Networks ?? []).map((network) => ({ ...network, task })),
  );
  const allPorts = [
    ...(resources?.Shared?.Ports ?? []).map((port) => toPort(port, spec, listenerOf(port.Label, spec))),
    ...taskNetworks.flatMap(({ IP, ReservedPorts, DynamicPorts, task }) => {
      // Drivers apply `port_map` to these ports alone, and never to the group's.
      const mapped = new Map(Object.entries(spec.tasks.find(({ name }) => name === task)?.portMap ?? {}));
      return [...(ReservedPorts ?? []), ...(DynamicPorts ?? [])].map((port) =>
        toPort({ ...port, HostIP: IP, To: mapped.get(port.Label) ?? port.To }, spec, task),
      );
    }),
  ];
  const ports = firstWithin(allPorts.slice(0, LIMITS.ports), LIMITS.portLabels, ({ label }) => label.length);
  const states = Object.entries(allocation.TaskStates ?? {})
    .sort(([a], [b]) => compareText(a, b))
    .slice(0, LIMITS.tasks);
  const networkIps = [...(resources?.Shared?.Networks ?? []), ...taskNetworks].map(({ IP }) => canonicalIp(IP ?? ""));
  return {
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
    canary: allocation.DeploymentStatus?.Canary ?? false,
    ips: distinct([workloadIp(status?.Address ?? ""), workloadIp(status?.AddressIPv6 ?? "")]),
    interface: status?.InterfaceName || null,
    hostIps: distinct([...allPorts.map(({ hostIp }) => hostIp), ...networkIps]),
    ports,
    ...((ports.length < allPorts.length || ports.some(({ label }) => isCut(label))) && { portsLeftOut: true }),
    runs: states.map(([task, state]) => ({ task, ...taskRun(state ?? {}) })),
    spec,
  };
}

function toPort({ Label, Value, To, HostIP }: z.infer<typeof portSchema>, spec: GroupSpec, task?: string): Port {
  const port: Port = {
    label: Label,
    hostIp: canonicalIp(HostIP ?? ""),
    hostPort: Value,
    port: To && To > 0 ? To : Value,
  };
  // Where all tasks share one network, it makes no difference which of them listens.
  if (task !== undefined && spec.tasks.some(({ network }) => network !== "shared")) port.task = task;
  return port;
}

/** The task that names the port. One that may name it through a variable counts only if no other could. */
function listenerOf(label: string, { tasks }: GroupSpec): string | undefined {
  const certain = tasks.find(({ ports }) => ports?.includes(label));
  if (certain !== undefined) return certain.name;
  const possible = tasks.filter(({ ports }) => ports?.some((text) => couldBecome(text, label)));
  return possible.length === 1 ? possible[0]?.name : undefined;
}

function stateOf({ ClientStatus, DesiredStatus }: NomadAllocation): Placement["state"] {
  if (ClientStatus === "unknown") return "disconnected";
  // Nomad gives these two as soon as the outcome is known, while a poststop task or a sidecar may still run.
  if (ClientStatus === "failed" || ClientStatus === "complete") return "stopping";
  if (DesiredStatus === "stop" || DesiredStatus === "evict") return "stopping";
  return ClientStatus === "running" ? "running" : "starting";
}

function distinct(ips: (string | null)[]): readonly string[] {
  return [...new Set(ips.filter((ip) => ip !== null))];
}
