import { z } from "zod";
import { enforcementReportSchema } from "../protocol/enforcement-report.ts";

// What the replicas share about the agents, outside the feed. An agent reports to whichever replica it reaches.

export const REPORTS = { agent: "agent" } as const;

/** The kind `agent`: a node's latest report, without its denials. */
export const sharedReportSchema = z.compile(
  enforcementReportSchema.omit({ denials: true, batch: true }).extend({
    /** Other nodes whose address a class here has denied, and which do not guard that class. */
    unguarded: z.array(z.object({ nodeId: z.string(), classId: z.string() })).optional(),
  }),
);

export type SharedReport = z.infer<typeof sharedReportSchema>;
