import { z } from "zod";
import { inAnyCidr, parseCidr } from "../model/ip.ts";
import { matchesParts } from "../util/glob.ts";
import { policyPortSchema } from "./ports.ts";
import { TIERS } from "./without-zod.ts";

// The compiled form of policies. The kernel's tables, `explain` and previews are all made from it.

export const directionSchema = z.enum(["ingress", "egress"]);
export const modeSchema = z.enum(["enforce", "audit"]);
export const actionSchema = z.enum(["allow", "deny", "pass"]);
export const tierSchema = z.enum(TIERS);
export const DIRECTIONS = directionSchema.options;

const cidr = z.string().refine((text) => parseCidr(text) !== null, "is not a CIDR");
const rangeSchema = z.object({ cidr, except: z.array(cidr) });

const ruleSchema = z.object({
  /** As namespace/name. */
  policy: z.string(),
  /** Null for the rule that ends the teams' tier, and denies all that no team's rule has allowed. */
  line: z.number().nullable(),
  tier: tierSchema,
  /** A rule in `audit` changes no verdict. What would be denied if it counted is recorded. */
  mode: modeSchema,
  action: actionSchema,
  /** The ID of the list of its selectors; null if it has none. */
  peers: z.string().nullable(),
  ranges: z.array(rangeSchema),
  /** Patterns for the names of nodes. */
  nodes: z.array(z.string()),
  ownNode: z.boolean(),
  any: z.boolean(),
  /** In egress, the ID of the list of allocations whose mapped ports a node or `any` must be told from. */
  mapped: z.string().nullable(),
  /** Null: every protocol and port. */
  ports: z.array(policyPortSchema).nullable(),
  /** The rule stops matching `peers` once the agent has not been current for this long. */
  maxStaleMs: z.number().positive().nullable(),
});

/**
 * The rules of one direction, for all allocations that the same policies govern. The first rule that matches decides,
 * except that `pass` skips the rest of its tier. What no rule decides is allowed.
 */
export const chainSchema = z.object({ direction: directionSchema, rules: z.array(ruleSchema) });

export type Direction = z.infer<typeof directionSchema>;
export type Mode = z.infer<typeof modeSchema>;
export type Action = z.infer<typeof actionSchema>;
export type Tier = z.infer<typeof tierSchema>;
export type AddressRange = z.infer<typeof rangeSchema>;
export type ChainRule = z.infer<typeof ruleSchema>;
export type Chain = z.infer<typeof chainSchema>;

/** The rule that denies everything. */
export function closingRule(policy: string, mode: Mode): ChainRule {
  const nobody = { peers: null, ranges: [], nodes: [], ownNode: false, mapped: null };
  return {
    policy,
    line: null,
    tier: "team",
    mode,
    action: "deny",
    ...nobody,
    any: true,
    ports: null,
    maxStaleMs: null,
  };
}

export function namesNode({ nodes }: Pick<ChainRule, "nodes">, name: string): boolean {
  return nodes.some((pattern) => matchesParts(pattern.split("*"), name));
}

export function inRanges(ip: string, ranges: readonly AddressRange[]): boolean {
  const holds = (cidrs: string[]): boolean =>
    inAnyCidr(
      ip,
      cidrs.map(parseCidr).filter((each) => each !== null),
    );
  return ranges.some(({ cidr, except }) => holds([cidr]) && !holds(except));
}
