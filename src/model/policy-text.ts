import { z } from "zod";

/** The feed's tables of policies, and of what keeps us from reading them. The history follows both. */
export const POLICY_TABLES = { policies: "policies", problems: "policy-problems" };

/** One version of a policy as it was written, and what its Variable says about the writing. */
export const policyTextSchema = z.object({
  text: z.string().nullable().describe("null: there is none, or its namespace has more text than is kept"),
  time: z.string().describe("When Nomad stored it"),
  author: z.string().nullable().describe("Who `apply` said it was. That is their own word: Nomad records no author"),
  owner: z.string().nullable().describe("Of the directory that wrote it, which may also prune it"),
});

export type PolicyText = z.infer<typeof policyTextSchema>;

/** The feed's table of the addresses that some node's kernel still takes for their last holder's. */
export const RELEASES_TABLE = "releases";
