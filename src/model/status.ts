import { z } from "zod";
import type { Allocation } from "./record.ts";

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
  name: z.enum(["nomad", "consul", "agents"]),
  state: z.enum(["starting", "ok", "failing"]),
  message: z.string().nullable(),
  answeredAt: z.string().nullable().describe("When it last answered"),
  nodes: z.array(z.string()).nullable().describe("The nodes whose evidence is old; null for all of them"),
  unread: z.array(unreadSchema).optional().describe("Allocations that could not be read, while the others can"),
});

export type SourceStatus = z.infer<typeof sourceStatusSchema>;

export interface Freshness {
  /** Nomad, Redis or the writer is failing. */
  stale: boolean;
  /** What is wrong with Redis or the writer. */
  problem: string | null;
  sources: SourceStatus[];
}

/** Differs between two of these exactly when some answer's `stale` could. */
export function staleness({ stale, sources }: Freshness): string {
  return JSON.stringify([stale, sources.map(({ name, nodes }) => [name, nodes])]);
}

/**
 * Whether a failure could be hiding a change to a selection. `byService`: any registration could change what it holds.
 * The records are asked for only while Consul or an agent is unwell.
 */
export function selectionIsStale(freshness: Freshness, byService: boolean, records: () => Allocation[]): boolean {
  if (freshness.stale) return true;
  return freshness.sources.some(({ name, state, nodes }) => {
    if (state === "ok") return false;
    if (name === "consul" && byService) return true;
    const failing = nodes && new Set(nodes);
    return records().some(
      (record) => (failing?.has(record.node.id) ?? true) && (name !== "consul" || needsConsul(record)),
    );
  });
}

function needsConsul({ services, addressStatus, addresses }: Allocation): boolean {
  return (
    addressStatus === "pending" ||
    addressStatus === "unobserved" ||
    services.some(({ provider }) => provider === "consul") ||
    addresses.some(({ sources }) => sources.includes("consul"))
  );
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
  sources: z.array(sourceStatusSchema.extend({ ageSeconds: z.number().nullable() })),
});

export type Status = z.infer<typeof statusSchema>;
