import { z } from "zod";

const names = z.array(z.string());

/** The member `policies` of `/v1/status`. */
export const policySummarySchema = z.object({
  unknown: z.string().nullable().describe("Why the policies are not known. Until they are, no node is given rules"),
  count: z.number(),
  invalid: names.describe("As namespace/name. The last valid version of each stands"),
  problems: names.describe("What keeps the service from reading the Variables. Policies stand as last read"),
  ungoverned: z.number().describe("How many allocations an enforced policy selects and cannot govern"),
  nodesNotEnforcing: names,
  nodesWithoutGate: names,
});

export type PolicySummary = z.infer<typeof policySummarySchema>;
