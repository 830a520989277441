import { z } from "zod";
import { checkName } from "../model/checks.ts";
import { cutName } from "../model/limits.ts";

const interfaceSchema = z.object({
  name: z.string(),
  addresses: z.array(z.string()).describe("Canonical IPs; no loopback, link-local, tentative or failed ones"),
  scope: z.enum(["node", "cluster"]).nullable().describe("Set when the container runtime names the network"),
  masqueraded: z
    .array(z.string())
    .optional()
    .describe("Its ranges, beyond which the node puts its own address in place"),
});

const taskNetSchema = z.object({
  name: z.string(),
  startedAt: z.string().describe("When this run started (RFC 3339): Nomad's time, else the container's"),
  driverNetwork: z.object({ ip: z.string().nullable(), portMap: z.record(z.string(), z.number()) }).nullable(),
  interfaces: z
    .array(interfaceSchema)
    .nullable()
    .describe("Of its container; empty when it shares the host's or the group's network; null when not observed"),
  joins: z.string().optional().describe("The task of the same allocation whose network its container has joined"),
  onHost: z.literal(true).optional().describe("Its container is in the host's network namespace"),
});

export const allocationNetSchema = z.object({
  id: z.string(),
  interfaces: z.array(interfaceSchema).nullable().describe("Of the group's namespace; null when none is observed"),
  duplicates: z.array(z.string()).optional().describe("Addresses there that failed duplicate address detection"),
  sandboxed: z.literal(true).optional().describe("A runtime such as gVisor has taken its addresses out of the kernel"),
  tasks: z.array(taskNetSchema).describe("The running tasks"),
});

const checkSchema = z.object({
  allocationId: z.string(),
  task: z.string().nullable().describe("The task that its service names"),
  service: z.string().nullable().describe("Null when the result cannot be decoded"),
  name: z.string().optional().describe("The check's own"),
  status: z.enum(["failing", "pending", "unobserved", "passing"]),
});

const probeSchema = z.object({
  name: z.string(),
  state: z.enum(["ok", "off", "failing"]).describe("`off`: cannot work here. `failing`: its last answer stands"),
  message: z.string().nullable(),
});

/** What a node agent answers on `/v1/client/allocations/net`. */
export const agentReportSchema = z.compile(
  z.object({
    index: z.number(),
    nodeId: z.string().nullish().describe("Nomad's ID of the node; null when the client's state cannot be read"),
    probes: z.array(probeSchema),
    allocations: z.array(allocationNetSchema),
    unreadable: z.array(z.string()).optional().describe("The allocations with a task whose state cannot be decoded"),
    checks: z
      .array(checkSchema)
      .optional()
      .describe("The results of Nomad's own checks; absent when they are not seen"),
  }),
);

/** The name of the probe that reads the Nomad client's state, the only one that sees the tasks of every driver. */
export const CLIENT_STATE_PROBE = "client-state";
/** The name of the probe that reads network namespaces, the only one that sees every interface. */
export const KERNEL_PROBE = "kernel";

export type NetInterface = z.infer<typeof interfaceSchema>;
export type TaskNet = z.infer<typeof taskNetSchema>;
export type AllocationNet = z.infer<typeof allocationNetSchema>;
export type Check = z.infer<typeof checkSchema>;
export type ProbeStatus = z.infer<typeof probeSchema>;
export type AgentReport = z.infer<typeof agentReportSchema>;

/** The kind of report under which the replicas share what an enforcing agent has sent. Null is a withdrawal. */
export const OBSERVED = "observed";

const CHECK_STATUSES: Record<string, Check["status"]> = { success: "passing", failure: "failing", pending: "pending" };

/** All that is kept of one of Nomad's results, be it from the client's state or from the API. */
export function checkResult(result: {
  Task?: string;
  Service: string;
  Check: string;
  Status: string;
}): Omit<Check, "allocationId"> {
  const { Task, Service, Check: name, Status } = result;
  return {
    task: Task || null,
    service: cutName(Service),
    name: checkName(name),
    status: CHECK_STATUSES[Status] ?? "unobserved",
  };
}
