import { z } from "zod";
import { changeSchema, type Preview, previewSchema } from "./answers.ts";

// What /v1/policies/plan answers: the preview of several policies that change together.

/** The start of the name of a policy that `apply` writes for the time of one change. */
export const INTERIM_PREFIX = "interim~";

const names = { namespace: z.string(), name: z.string() };

const plannedSchema = previewSchema.omit({ changes: true }).extend({
  ...names,
  action: z.enum(["created", "changed", "unchanged", "deleted"]),
  modifyIndex: z.number().nullable().describe("Nomad's, of the version that it replaces; null if there is none"),
  oldText: z.string().nullable().describe("Of that version, unless it is unchanged"),
  oldOwner: z.string().nullable(),
});

const stepSchema = z.object({ ...names, text: z.string().nullable().describe("null: delete it") });

export const planSchema = z.object({
  policies: z.array(plannedSchema).describe("Those that were given, and then those that are pruned"),
  changes: z.array(changeSchema).describe("Of all of them together. Empty if any has a mistake"),
  warnings: z.array(z.string()).describe("Why `changes` may not be all"),
  notPruned: z.array(z.object({ ...names, owner: z.string() })).describe("Other owners' policies in these namespaces"),
  rounds: z
    .array(z.array(stepSchema))
    .describe("What to write, in order. The service must have read each round before the next one is written"),
});

export type Plan = z.infer<typeof planSchema>;
export type Planned = z.infer<typeof plannedSchema>;
export type Step = z.infer<typeof stepSchema>;

export function hasMistakes({ policies }: { policies: Pick<Planned, "mistakes">[] }): boolean {
  return policies.some(({ mistakes }) => mistakes.length > 0);
}

/** A plan of one policy, as that policy's preview. */
export function previewOf(planned: Planned, { changes, warnings }: Plan): Preview {
  const all = [...planned.warnings, ...warnings.map((message) => ({ line: null, message }))];
  return { ...previewSchema.parse({ ...planned, changes: [] }), changes, warnings: all };
}
