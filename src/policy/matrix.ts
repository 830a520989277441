import { z } from "zod";
import { directionSchema } from "../protocol/chain.ts";

// What /v1/policies/matrix answers. Two thousand jobs are four million pairs, so it names sets of jobs in place of
// pairs. matrix-cells.ts turns those into pairs.

const set = z.number().describe("A position in `sets`");
const ports = z.array(z.string()).nullable().describe("As a policy writes them; null for all");

const jobSchema = z.object({
  namespace: z.string(),
  job: z.string().describe("A periodic or dispatched job goes by its parent"),
  group: z.string(),
  count: z.number().describe("Its live allocations; 0 if it is registered and does not run"),
  ungoverned: z.number().describe("How many of them no rules can govern. Those are open, and as peers allowed nothing"),
});

const linkSchema = z.object({
  from: set,
  to: set,
  ports,
  partly: z.boolean().describe("It depends on a `cidr` that holds only some of one end's addresses"),
});

export const matrixSchema = z.object({
  index: z.number(),
  stale: z.boolean(),
  jobs: z.array(jobSchema).describe("One for each group of each job, by namespace, job and group"),
  sets: z.array(z.array(z.number())).describe("Each lists positions in `jobs`"),
  links: z
    .array(linkSchema)
    .describe("What the enforced policies of both ends allow. Links add up, and a pair that is in none is denied"),
  outside: z
    .array(z.object({ jobs: set, direction: directionSchema, peer: z.string(), ports }))
    .describe("What they allow to and from others: a CIDR, a node, other teams' jobs, or `anyone else`"),
  warnings: z.array(z.string()).describe("Why some jobs that do not run may be missing"),
});

export type Matrix = z.infer<typeof matrixSchema>;
export type MatrixJob = z.infer<typeof jobSchema>;
export type Link = z.infer<typeof linkSchema>;
