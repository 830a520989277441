import { z } from "zod";
import { policyTextSchema } from "../model/policy-text.ts";

// The log of policies, as the history keeps it. A search reads the small heads, and then only the bodies that it gives.

export const versionHeadShape = z.object({
  /** Thirteen digits, which rise with each version. */
  id: z.string(),
  namespace: z.string(),
  name: z.string(),
  /** Null for a deletion. */
  modifyIndex: z.number().nullable(),
  /** When it was recorded. */
  timeMs: z.int(),
  /** The characters that it takes in the store. */
  size: z.int(),
  /** To make room for it, its namespace's versions that were replaced by this time have been forgotten. */
  cutMs: z.int().optional(),
});

export const versionBodyShape = policyTextSchema.extend({
  action: z.enum(["created", "changed", "deleted"]),
  mistakes: z.array(z.object({ line: z.number().nullable(), message: z.string() })),
});

export const policyVersionShape = z.object({ head: versionHeadShape, body: versionBodyShape });

export type VersionHead = z.infer<typeof versionHeadShape>;
export type VersionBody = z.infer<typeof versionBodyShape>;
export type PolicyVersion = z.infer<typeof policyVersionShape>;

/** The log's part in one commit. */
export interface VersionsWrite {
  added: PolicyVersion[];
  /** By ID. */
  forgotten: string[];
}

export interface VersionStore {
  /** The oldest first, a page at a time. */
  heads(): AsyncIterable<VersionHead[]>;
  /** Null if it has been forgotten. */
  body(id: string): Promise<VersionBody | null>;
}
