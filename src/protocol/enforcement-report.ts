import { z } from "zod";
import { directionSchema, modeSchema } from "./chain.ts";
import { portNumber } from "./ports.ts";
import { knownNodeSchema } from "./set-schemas.ts";
import { isAddress } from "./sets.ts";

/** An agent reports after each update, and at least this often. */
export const REPORT_EVERY_MS = 10_000;
/** In one report. The rest come in the next. */
export const MAX_DENIALS = 2_000;
/** How long the agent and the service remember who had an address. A node with 500 tables reads each within this. */
export const PAST_MS = 900_000;
/** A report names at most this many of the nodes that it waits for. */
export const MAX_AWAITED = 30;

/** Packets of one kind that no rule allowed. The count is cumulative, and starts again when a table is made anew. */
export const denialSchema = z.object({
  counter: z.string().max(64).optional().describe("Tells the kernel's counter from the node's others"),
  subject: z
    .union([z.object({ allocation: z.string() }), z.object({ ip: z.string() })])
    .describe("Whose rules denied it. A guard knows its receiver only by the address that was dialled"),
  direction: directionSchema,
  mode: modeSchema,
  peer: z.string().describe("The other end's IP, as the reporting node knows it"),
  holders: z
    .object({ last: z.array(z.string()), all: z.array(z.string()) })
    .optional()
    .describe("The node's allocations that may have been the other end: of the last packet, and of any"),
  nodeScoped: z.boolean().optional().describe("The other end's IP is on one of the node's containers' bridges"),
  protocol: z.string().describe("tcp, udp, sctp, icmp, or another protocol's name or number"),
  port: z.number().nullable().describe("The destination's, as it is in the packets"),
  packets: z.int().nonnegative(),
  before: z.int().nonnegative().optional().describe("The count at `since`. An agent that has just started lacks both"),
  since: z.iso.datetime().optional().describe("When the counter was read before"),
  lastSeen: z.iso.datetime().describe("The last packet came in the second before this"),
  indexes: z.tuple([z.number(), z.number()]).optional().describe("Of the rules at that second's start and end, or 0"),
  cut: z.boolean().optional().describe("Others of this subject have been lost for lack of room"),
});

const batchSchema = z.object({
  id: z.string().describe("The same when the denials are sent again"),
  sentAt: z.iso.datetime().describe("By the clock of the denials' times"),
  allocations: z
    .array(
      z.object({
        id: z.string(),
        namespace: z.string(),
        job: z.string(),
        parentJob: z.string().nullable(),
        group: z.string(),
      }),
    )
    .describe("Those in the denials, which may have come and gone while the service was away"),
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
export const enforcementReportSchema = z.compile(
  z.object({
    enforcing: z.boolean().describe("False when enforcement is being switched off, before any rule is removed"),
    index: z.number().nullable().describe("Of the rules in the kernel; null before the first"),
    settled: z
      .number()
      .nullable()
      .describe("The same, once the kernel also has what had to wait for other nodes, except for those in `awaited`"),
    awaited: z.array(z.string()).max(MAX_AWAITED).describe("The tags of nodes whose confirmation is still missing"),
    staleMs: z.number().nullable().describe("How long ago the service last said that the rules are current"),
    gate: z.boolean().describe("Whether the gate is installed"),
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
    policies: z
      .array(z.string())
      .optional()
      .describe("Those in the agent's rules, when the service has asked for them"),
    nodes: z.array(knownNodeSchema).optional().describe("Likewise"),
    denials: z.array(denialSchema).max(MAX_DENIALS).optional().describe("Those whose counts have moved"),
    batch: batchSchema.optional(),
  }),
);

/** The answer to a report. A service that has started with no store asks for what only the agents still know. */
export const receiptSchema = z.object({
  wanted: z.array(z.enum(["policies", "nodes"])),
  kept: z.boolean().optional().describe("The denials have been stored"),
});

export type Denial = z.infer<typeof denialSchema>;
export type HostNetwork = z.infer<typeof hostNetworkSchema>;
export type EnforcementReport = z.infer<typeof enforcementReportSchema>;
export type Receipt = z.infer<typeof receiptSchema>;
