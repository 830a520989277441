import { z } from "zod";

const names = z.array(z.string());

/** The member `policies` of `/v1/status`. */
export const policySummarySchema = z.object({
  unknown: z.string().nullable().describe("Why the policies are not known. Until they are, no node is given rules"),
  count: z.number(),
  invalid: names.describe("The policies whose Variable has a mistake, as namespace/name"),
  neverValid: names.describe("Those of them with no valid version to stand. What can be read of each is in force"),
  problems: names.describe("What keeps the service from reading the Variables. Policies stand as last read"),
  ungoverned: z.number().describe("How many allocations an enforced policy selects and cannot govern"),
  ungated: z.number().describe("How many such a policy governs, and were open at their start for want of the gate"),
  nodesNotEnforcing: names,
  nodesWithoutGate: names,
});

export type PolicySummary = z.infer<typeof policySummarySchema>;
