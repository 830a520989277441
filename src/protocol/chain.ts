import { z } from "zod";
import { familyOf, inAnyCidr, parseCidr } from "../model/ip.ts";
import { policyPortSchema } from "./ports.ts";

// The compiled form of policies. The kernel's tables, `explain` and previews are all made from it.

export const directionSchema = z.enum(["ingress", "egress"]);
export const modeSchema = z.enum(["enforce", "audit"]);
export const DIRECTIONS = directionSchema.options;

const cidr = z.string().refine((text) => parseCidr(text) !== null, "is not a CIDR");
const rangeSchema = z.object({ cidr, except: z.array(cidr) });

const ruleSchema = z.object({
  /** As namespace/name. */
  policy: z.string(),
  line: z.number(),
  /** The ID of the list of its selectors; null if it has only ranges. */
  peers: z.string().nullable(),
  ranges: z.array(rangeSchema),
  /** Null: every protocol and port. */
  ports: z.array(policyPortSchema).nullable(),
  /** The rule stops matching `peers` once the agent has not been current for this long. */
  maxStaleMs: z.number().positive().nullable(),
});

/** The rules of one direction, for all allocations that the same policies govern. The first rule that matches allows. */
export const chainSchema = z.object({
  direction: directionSchema,
  /** What no rule allows is recorded, and under `enforce` also dropped. */
  mode: modeSchema,
  rules: z.array(ruleSchema),
});

export type Direction = z.infer<typeof directionSchema>;
export type Mode = z.infer<typeof modeSchema>;
export type AddressRange = z.infer<typeof rangeSchema>;
export type ChainRule = z.infer<typeof ruleSchema>;
export type Chain = z.infer<typeof chainSchema>;

export function inRanges(ip: string, ranges: readonly AddressRange[]): boolean {
  const holds = (cidrs: string[]): boolean =>
    inAnyCidr(
      ip,
      cidrs.map(parseCidr).filter((each) => each !== null),
    );
  return ranges.some(({ cidr, except }) => holds([cidr]) && !holds(except));
}

/**
 * The addresses, of one IP version, behind which a node's senders appear elsewhere: the one that Nomad has for the
 * node, or else any of those that its agent has reported.
 */
export function masqueradeAddresses(nomadAddress: string | null, reported: readonly string[], family: 4 | 6): string[] {
  const own = reported.filter((ip) => familyOf(ip) === family);
  const known = nomadAddress !== null && familyOf(nomadAddress) === family ? [nomadAddress] : [];
  return own.length === 0 || known.some((ip) => own.includes(ip)) ? known : own;
}
