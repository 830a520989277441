import { z } from "zod";
import { directionSchema, modeSchema } from "./chain.ts";
import { portNumber } from "./ports.ts";
import { knownNodeSchema } from "./set-schemas.ts";
import { isAddress } from "./sets.ts";

/** An agent reports after each update, and at least this often. */
export const REPORT_EVERY_MS = 10_000;
/** A report with more than this gives each allocation an equal share. */
export const MAX_DENIALS = 2_000;
/** A report names at most this many of the nodes that it waits for. */
export const MAX_AWAITED = 30;

/** Packets of one kind that no rule allowed. The count is cumulative, and starts again when a table is made anew. */
export const denialSchema = z.object({
  subject: z
    .union([z.object({ allocation: z.string() }), z.object({ ip: z.string() })])
    .describe("Whose rules denied it. A guard knows its receiver only by the address that was dialled"),
  direction: directionSchema,
  mode: modeSchema,
  peer: z.string().describe("The other end's IP, as the reporting node knows it"),
  sender: z
    .string()
    .optional()
    .describe("The allocation that sent it, if that is a task on the reporting node's network"),
  protocol: z.string().describe("tcp, udp, sctp, icmp, or another protocol's name or number"),
  port: z.number().nullable().describe("The destination's, as it is in the packets"),
  packets: z.number(),
  lastSeen: z.iso.datetime(),
});

/** What an agent knows of its node's own network, and the feed does not. */
export const hostNetworkSchema = z.object({
  cgroups: z.boolean().describe("Whether Nomad gives each task a cgroup by which the firewall can tell it"),
  ownPorts: z.array(portNumber).describe("Those on which the node's own processes listen"),
  loopbackPorts: z.array(portNumber).optional().describe("Those on which they listen on loopback alone"),
  bridgeAddresses: z.array(z.string().refine(isAddress)).optional().describe("The node's, on its containers' bridges"),
  allocations: z
    .array(z.object({ id: z.string(), ports: z.array(portNumber) }))
    .describe("Those whose tasks there it tells apart, where the feed would not say so, with their undeclared ports"),
});

/** What an enforcing agent puts to `/v1/node/:id/enforcement`. */
export const enforcementReportSchema = z.object({
  enforcing: z.boolean().describe("False when enforcement is being switched off, before any rule is removed"),
  index: z.number().nullable().describe("Of the rules in the kernel; null before the first"),
  settled: z
    .number()
    .nullable()
    .describe("The same, once the kernel also has what had to wait for other nodes, except for those in `awaited`"),
  awaited: z.array(z.string()).max(MAX_AWAITED).describe("The tags of nodes whose confirmation is still missing"),
  staleMs: z.number().nullable().describe("How long ago the service last said that the rules are current"),
  gate: z.boolean().describe("Whether the CNI gate is installed"),
  ungated: z
    .array(z.object({ id: z.string(), kind: z.enum(["network", "container"]) }))
    .optional()
    .describe("Local allocations that passed no gate, on a network that the node cannot hold back"),
  addresses: z.array(z.string()).describe("The node's own, behind which its node-scoped senders can appear"),
  unenforced: z
    .array(z.object({ id: z.string(), reason: z.string() }))
    .describe("Local allocations that the agent cannot govern. As peers they are allowed nothing"),
  hostNetwork: hostNetworkSchema.optional(),
  error: z.string().nullable().describe("What keeps the node as a whole from enforcing its latest rules"),
  policies: z.array(z.string()).optional().describe("Those in the agent's rules, when the service has asked for them"),
  nodes: z.array(knownNodeSchema).optional().describe("Likewise"),
  denials: z.array(denialSchema).max(MAX_DENIALS).optional().describe("Left out while they are as last reported"),
});

/** The answer to a report. A service that has started with no store asks for what only the agents still know. */
export const receiptSchema = z.object({ wanted: z.array(z.enum(["policies", "nodes"])) });

export type Denial = z.infer<typeof denialSchema>;
export type HostNetwork = z.infer<typeof hostNetworkSchema>;
export type EnforcementReport = z.infer<typeof enforcementReportSchema>;
export type Receipt = z.infer<typeof receiptSchema>;
