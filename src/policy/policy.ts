import { z } from "zod";
import { policyTextSchema } from "../model/policy-text.ts";
import { actionSchema, modeSchema } from "../protocol/chain.ts";
import { policyPortSchema } from "../protocol/ports.ts";
import type { InForce } from "./in-force.ts";

// A policy once it has been read. This is also how the feed stores it, so the shape may only gain optional fields.

/** A policy is this item of the Nomad Variable at this prefix plus its name. */
export const VARIABLE_PREFIX = "allocwatch/policies/";
export const VARIABLE_ITEM = "policy";

export const DEFAULT_OPERATOR_NAMESPACE = "allocwatch";

const names = z.array(z.string());

const metaSchema = z.record(z.string(), names);

const selectorSchema = z.object({
  /** Empty in a peer of a cluster policy that names none: it is then the governed allocation's own. */
  namespace: names,
  namespaceMeta: metaSchema.optional(),
  job: names.optional(),
  group: names.optional(),
  meta: metaSchema.optional(),
  get except() {
    return z.array(selectorSchema).optional();
  },
});

const rangeSchema = z.object({ cidr: z.string(), except: names });

const ruleSchema = z.object({
  line: z.number(),
  selectors: z.array(selectorSchema),
  ranges: z.array(rangeSchema),
  /** Patterns for the names of nodes. */
  nodes: names.optional(),
  ownNode: z.literal(true).optional(),
  any: z.literal(true).optional(),
  /** `allow` if left out. */
  action: actionSchema.optional(),
  ports: z.array(policyPortSchema).nullable().describe("null: every protocol and port"),
});

export const policySchema = z.object({
  namespace: z.string(),
  name: z.string(),
  select: selectorSchema,
  ingress: z.array(ruleSchema).nullable().describe("null: it leaves this direction alone"),
  egress: z.array(ruleSchema).nullable().describe("null: it leaves this direction alone"),
  mode: modeSchema,
  maxStaleMs: z.number().nullable(),
  /** Both are there in a cluster policy, and in no other. */
  tier: z.enum(["admin", "baseline"]).optional(),
  priority: z.number().optional(),
  /** No version of it has been valid. This is what could be read of one, without its faulty rules. */
  incomplete: z.literal(true).optional(),
});

export const mistakeSchema = z.object({ line: z.number().nullable(), message: z.string() });

/** A row of the feed's table of policies: one Variable. */
export const storedPolicySchema = z.object({
  namespace: z.string(),
  name: z.string(),
  /** Nomad's, for the Variable as it was last read. A Variable that is deleted and written again gets a new one. */
  createIndex: z.number(),
  modifyIndex: z.number(),
  /** The last valid version, which is the one in force; or else an `incomplete` one, or null. */
  policy: policySchema.nullable(),
  /** What is wrong with the Variable as it is now. */
  mistakes: z.array(mistakeSchema),
  /** The Variable as it is now. A row that an agent has handed back lacks it, as does one of an earlier release. */
  written: policyTextSchema.optional(),
});

export type Policy = z.infer<typeof policySchema>;
export type PolicyRule = z.infer<typeof ruleSchema>;
export type Selector = z.infer<typeof selectorSchema>;
export type Mistake = z.infer<typeof mistakeSchema>;
export type StoredPolicy = z.infer<typeof storedPolicySchema>;
export type PolicyName = Pick<Policy, "namespace" | "name">;

/** A namespace's name holds no slash, so this is unique. */
export function policyKey({ namespace, name }: PolicyName): string {
  return `${namespace}/${name}`;
}

/**
 * Nomad stores a Variable under any namespace's name, even one that no namespace could have. Read as a selector, a name
 * such as `defaul*` would govern other teams' jobs.
 */
export function isNamespaceName(text: string): boolean {
  return /^[\w-]{1,128}$/.test(text);
}

export function describeMistake({ line, message }: Mistake): string {
  return line === null ? message : `line ${line}: ${message}`;
}

/** Which version of a policy governs. */
export function inForce({ policy, mistakes }: Pick<StoredPolicy, "policy" | "mistakes">): InForce {
  if (policy === null) return "nothing";
  return policy.incomplete ? "readable-part" : mistakes.length > 0 ? "last-valid" : "latest";
}

/** These, and the selectors under their `except`. */
export function withExceptions(selectors: Selector[]): Selector[] {
  return selectors.flatMap((selector) => [selector, ...(selector.except ?? [])]);
}

/** Whether a selector lists its jobs one by one. */
export function namesItsJobs({ job }: Selector): boolean {
  return job?.every((name) => !name.includes("*")) ?? false;
}

/** Whom it governs, and all of its peers. */
export function selectorsOf({ select, ingress, egress }: Policy): Selector[] {
  return [select, ...[...(ingress ?? []), ...(egress ?? [])].flatMap(({ selectors }) => selectors)];
}
