import { z } from "zod";
import { policyTextSchema } from "../model/policy-text.ts";
import { mistakeSchema } from "./policy.ts";

// What /v1/policies/text and /v1/policies/log answer. The commands and the page read these.

const versionSchema = policyTextSchema.extend({
  namespace: z.string(),
  name: z.string(),
  modifyIndex: z.number().describe("Nomad's"),
  mistakes: z.array(mistakeSchema).describe("If there are any, this version was not put in force as written"),
});

export const currentVersionSchema = z.object({
  policy: versionSchema.nullable().describe("null: there is no such policy"),
});

const logEntrySchema = versionSchema.extend({
  id: z.string().describe("Orders the entries, and is what `before` takes"),
  action: z.enum(["created", "changed", "deleted"]),
  time: z.string().describe("When Nomad stored it; for a deletion, when the service saw that"),
  modifyIndex: z.number().nullable().describe("Nomad's; null for a deletion"),
});

export const policyLogSchema = z.object({
  versions: z.array(logEntrySchema).describe("The latest first"),
  next: z.string().nullable().describe("If there are earlier ones, the `before` that gives them"),
  cutAt: z
    .string()
    .nullable()
    .describe("A namespace's log was full, so versions that were replaced by this time have been forgotten early"),
});

export type CurrentVersion = z.infer<typeof currentVersionSchema>;
export type LogEntry = z.infer<typeof logEntrySchema>;
export type PolicyLog = z.infer<typeof policyLogSchema>;
