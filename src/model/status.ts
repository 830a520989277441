import { z } from "zod";
import { policySummarySchema } from "./policy-summary.ts";

/** An allocation whose latest state could not be read. A field is null where not even that much is known. */
const unreadSchema = z.object({
  id: z.string(),
  namespace: z.string().nullable(),
  job: z.string().nullable(),
  group: z.string().nullable(),
  nodeId: z.string().nullable(),
  nodeName: z.string().nullable(),
});

export type Unread = z.infer<typeof unreadSchema>;

export const sourceStatusSchema = z.object({
  name: z.enum(["nomad", "consul", "agents", "checks"]),
  state: z.enum(["starting", "ok", "failing"]),
  message: z.string().nullable(),
  answeredAt: z.string().nullable().describe("When it last answered"),
  nodes: z.array(z.string()).nullable().describe("The nodes whose evidence is old; null for all of them"),
  unread: z.array(unreadSchema).optional().describe("Allocations that could not be read, while the others can"),
  sharedNodeNames: z.array(z.string()).optional().describe("Of `nomad`: the names that several live nodes have"),
});

export type SourceStatus = z.infer<typeof sourceStatusSchema>;

export interface Freshness {
  /** Nomad, Redis or the writer is failing, so every selection is stale. An `unread` allocation alone is not that. */
  stale: boolean;
  /** What is wrong with Redis or the writer. */
  problem: string | null;
  sources: SourceStatus[];
}

/** The `stale` of what stands for the whole feed, such as a message on Redis's channel. */
export function feedIsStale({ stale, sources }: Freshness): boolean {
  return stale || sources.some(({ unread }) => unread !== undefined);
}

/** Differs between two of these whenever some answer's `stale` could. */
export function staleness({ stale, sources }: Freshness): string {
  return JSON.stringify([
    stale,
    sources.map(({ name, state, nodes, unread }) => [name, state === "ok", nodes, unread]),
  ]);
}

/** The answer of `/v1/status`. */
export const statusSchema = z.object({
  version: z.string(),
  role: z.enum(["starting", "standby", "writer"]),
  region: z.string().nullable(),
  store: z.enum(["memory", "redis"]),
  index: z.number().nullable(),
  allocations: z.number(),
  stale: z.boolean(),
  problem: z.string().nullable().describe("What is wrong with Redis or the writer"),
  historyProblem: z.string().optional().describe("Why the history cannot be saved in `--data-dir`"),
  sources: z.array(
    sourceStatusSchema.extend({
      metaKeys: z.array(z.string()).optional().describe("Of `nomad`: the patterns of the meta keys that are published"),
      policies: z.literal(true).optional().describe("Of `nomad`: the writer follows network policies"),
      nodeNames: z.array(z.string()).optional().describe("The names of the nodes that its failure affects"),
      ageSeconds: z.number().nullable(),
    }),
  ),
  policies: policySummarySchema.optional().describe("Only with `--policies`"),
});

export type Status = z.infer<typeof statusSchema>;
