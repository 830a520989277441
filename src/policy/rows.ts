import { z } from "zod";
import { enforcementReportSchema } from "../protocol/enforcement-report.ts";
import { policySchema } from "./policy.ts";

// What the replicas share about policy, besides the policies themselves.

/** The feed's tables. Policies are unknown, and no node is given rules, until the first two are both there. */
export const TABLES = { policies: "policies", enforcers: "enforcers", problems: "policy-problems" } as const;

/** The kinds of report that the replicas share. An agent's report is split, so that each reader takes only its part. */
export const REPORTS = {
  enforcer: "enforcer",
  progress: "enforcer-progress",
  denials: "denials",
  observed: "observed",
} as const;

/** A row of the table of enforcers: the part of one node's report on which rules depend. */
export const enforcerSchema = z.object({
  /** The rules of a `silent` node may still be in its kernel. Those of one that is `off` are not. */
  state: z.enum(["enforcing", "silent", "off"]),
  gate: z.boolean(),
  addresses: z.array(z.string()),
  /** The keys of the guards in its kernel. */
  guards: z.array(z.string()),
  /** Receivers that have denied this node's address. It guards them, so that the next denial names the sender. */
  knockedAt: z.array(z.string()),
  unenforced: z.array(z.object({ id: z.string(), reason: z.string() })),
});

/** What a replica hands to the writer when an agent reports. */
export const enforcerReportSchema = enforcerSchema.omit({ knockedAt: true }).extend({
  /** This node's receivers that have denied another node's address. */
  knocks: z.array(z.object({ node: z.string(), receiver: z.string() })),
  /** The policies, each a `Remembered` as JSON, from which the agent's rules were made. Sent when it has lost touch with us. */
  remembered: z.array(z.string()),
});

/** A row of the feed's table of problems: something that keeps us from reading the Variables. */
export const problemSchema = z.object({
  namespace: z.string().nullable().describe("null: it concerns them all"),
  message: z.string(),
});

/** How far an agent has come. It changes with each of its rules, so it stays out of the feed. */
export const progressSchema = enforcementReportSchema.pick({ index: true, version: true, error: true });

/** A valid version of a policy, as agents keep it for a service that has lost its own. */
export const rememberedSchema = z.object({ createIndex: z.number(), policy: policySchema });

export type Remembered = z.infer<typeof rememberedSchema>;
export type Enforcer = z.infer<typeof enforcerSchema>;
export type EnforcerReport = z.infer<typeof enforcerReportSchema>;
export type Problem = z.infer<typeof problemSchema>;

/** The rows of a table; null if it is unknown. One row that cannot be read makes it so, since it may have closed a door. */
export function readRows<T>(table: ReadonlyMap<string, unknown> | null, schema: z.ZodType<T>): Map<string, T> | null {
  const rows = new Map<string, T>();
  for (const [key, value] of table ?? []) {
    const row = schema.safeParse(value).data;
    if (row === undefined) return null;
    rows.set(key, row);
  }
  return table && rows;
}

/** A guard's key starts with its receiver's ID. */
export function receiverOf(guardKey: string): string {
  return guardKey.split(" ", 1)[0] ?? "";
}
