import { z } from "zod";
import { agentReportSchema } from "./agent-report.ts";

/** An agent reports after each change, and at least this often. */
export const REPORT_EVERY_MS = 10_000;
/** What a report leaves out as unchanged is still sent this often, for a replica that has started since. */
export const WHOLE_REPORT_EVERY_MS = 60_000;
/** A report with more than this holds the latest. */
export const MAX_DENIALS = 2_000;

/** Packets of one kind that no rule allowed. The count is cumulative, and starts again when a table is made anew. */
export const denialSchema = z.object({
  allocation: z.string().describe("Whose rules denied it. For a guard that is the receiver, on another node"),
  direction: z.enum(["ingress", "egress"]),
  mode: z.enum(["enforce", "audit"]),
  peer: z.string().describe("The other end's IP, as the reporting node knows it"),
  protocol: z.string().describe("tcp, udp, icmp, or another protocol's name or number"),
  port: z.number().nullable().describe("The destination's. In ingress, the one that the receiver listens on"),
  packets: z.number(),
  lastSeen: z.iso.datetime(),
});

/** What an enforcing agent puts to `/v1/node/:id/enforcement`. */
export const enforcementReportSchema = z.object({
  enforcing: z.boolean().describe("False when enforcement is being switched off, before any rule is removed"),
  index: z.number().nullable().describe("Of the rules in the kernel; null before the first"),
  version: z.string().nullable().describe("Of the same rules"),
  gate: z.boolean().describe("Whether the CNI gate is installed"),
  addresses: z.array(z.string()).describe("The node's own, behind which its node-scoped senders can appear"),
  guards: z.array(z.string()).describe("The keys of the guards in the kernel"),
  unenforced: z
    .array(z.object({ id: z.string(), reason: z.string() }))
    .describe("Local allocations that the agent cannot govern. As peers they get no right"),
  error: z.string().nullable().describe("What keeps the node as a whole from enforcing its latest rules"),
  policies: z
    .array(z.string())
    .optional()
    .describe("From the agent's rules, while it cannot get new ones: a service that starts afresh may have lost them"),
  observed: agentReportSchema
    .optional()
    .describe("What the agent's probes see, for a service without --agent-url. Left out while it is as last reported"),
  denials: z.array(denialSchema).max(MAX_DENIALS).optional().describe("Left out while they are as last reported"),
});

export type Denial = z.infer<typeof denialSchema>;
export type EnforcementReport = z.infer<typeof enforcementReportSchema>;
