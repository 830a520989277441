import { z } from "zod";
import { actionSchema, directionSchema, modeSchema, tierSchema } from "../protocol/chain.ts";
import { mistakeSchema } from "./policy.ts";

// What the routes under /v1/policies answer. The commands and the page read these.

/** Something that keeps us from reading some of the Variables. */
export const problemSchema = z.object({
  namespace: z.string().nullable().describe("null: it concerns them all"),
  message: z.string(),
});

export const namedSchema = z.object({
  id: z.string(),
  name: z.string(),
  namespace: z.string(),
  job: z.string(),
  parentJob: z.string().nullable(),
  group: z.string(),
});

/** One end of a connection. With neither an allocation nor a node, it is an address that we know nothing about. */
export const partySchema = z.object({
  ip: z.string().nullable(),
  allocation: namedSchema.nullable(),
  node: z.string().nullable().describe("The name of its node. With no allocation, the address is that node's own"),
  scope: z.literal("node").optional().describe("In a denial: the address means something else on every other node"),
  among: z
    .array(namedSchema)
    .optional()
    .describe("In a denial: it may have been any of these, which had the address at about that time"),
  addresses: z.number().optional().describe("In a denial: a scan from or to at least this many addresses"),
});

export const nodeStatusSchema = z.object({
  id: z.string(),
  name: z.string(),
  state: z.enum(["enforcing", "silent", "off"]).describe("`off`: it has no agent that enforces"),
  gate: z.boolean().describe("Whether the gate is installed"),
  current: z.boolean().describe("Whether its kernel has all that the policies ask of it"),
  reason: z.string().nullable().describe("Why it is not current"),
});

const ungovernedSchema = z.object({ allocation: namedSchema, reason: z.string() });

/** What a policy selects, and how much of that rules can govern. */
export const reachSchema = z.object({
  selected: z.number().describe("How many live allocations it selects"),
  groups: z
    .array(z.object({ job: z.string(), group: z.string(), count: z.number() }))
    .describe("The same, by group. A preview also has those that do not run"),
  ungovernedCount: z.number().describe("How many of them no rules can govern"),
  ungoverned: z.array(ungovernedSchema).describe("The first of those, each with the reason"),
  warnings: z
    .array(mistakeSchema)
    .describe("Peers and port labels that match nothing, and rules that the admin tier overrides"),
  nodes: z.array(z.string()).describe("The IDs of the nodes that have a part in enforcing it"),
});

export const policyStatusSchema = reachSchema.extend({
  namespace: z.string(),
  name: z.string(),
  modifyIndex: z.number().describe("Nomad's, of the Variable as it was last read"),
  mode: modeSchema.nullable().describe("Of the version in force; null if there is none"),
  tier: tierSchema.describe("`team` unless it is a cluster policy"),
  priority: z.number().nullable().describe("Of a cluster policy"),
  directions: z.array(directionSchema),
  rules: z
    .array(z.object({ direction: directionSchema, line: z.number(), text: z.string() }))
    .describe("Of a cluster policy, whose Variable the teams that it governs cannot read. Empty for a team's"),
  mistakes: z.array(mistakeSchema).describe("What is wrong with the Variable"),
  inForce: z
    .enum(["latest", "last-valid", "readable-part", "nothing"])
    .describe("Which version governs. The last two are for a policy that has never been valid"),
  ungatedCount: z.number().describe("How many of its allocations are governed, but open for a moment as they start"),
  ungated: z.array(ungovernedSchema).describe("The first of those, each with the fix"),
  state: z
    .enum(["enforced", "pending", "partial", "idle", "invalid"])
    .describe(
      "`partial`: it selects what cannot be governed, or starts open. `idle`: it selects nothing. `invalid`: no version has been valid",
    ),
});

export const policyListSchema = z.object({
  index: z.number(),
  stale: z.boolean(),
  problems: z.array(problemSchema).describe("What keeps the service from reading the Variables"),
  policies: z.array(policyStatusSchema),
  nodes: z.array(nodeStatusSchema),
});

export const allocationPoliciesSchema = z.object({
  index: z.number(),
  policies: z.array(
    policyStatusSchema.pick({
      namespace: true,
      name: true,
      mode: true,
      tier: true,
      priority: true,
      directions: true,
      rules: true,
      mistakes: true,
      inForce: true,
    }),
  ),
  enforced: z.boolean().describe("Whether its node has the rules that they ask for"),
  reason: z.string().nullable().describe("Why not"),
});

export const changeSchema = z.object({
  change: z
    .enum(["gains", "narrows", "loses", "both"])
    .describe("`narrows`: it keeps some of its ports. `loses`: it keeps none. `both`: it gains some and loses others"),
  subject: z.string().describe("The governed group, as namespace/job.group"),
  direction: directionSchema,
  peer: z.string().describe("A group, a CIDR, a node, other teams' jobs, or `anyone else`"),
  before: z.array(z.string()).nullable().describe("The allowed ports; null for all"),
  after: z.array(z.string()).nullable(),
  gains: z.boolean().describe("Whether it gains any port"),
  loses: z.boolean().describe("Whether it loses any port"),
});

export const previewSchema = reachSchema.extend({
  mode: modeSchema.nullable(),
  mistakes: z.array(mistakeSchema).describe("If there are any, the rest is empty"),
  changes: z.array(changeSchema),
  droppedBy: z
    .array(z.string())
    .describe("Of a policy in audit: the enforced ones that go on dropping what it selects"),
  namespaceKnown: z.boolean().describe("Whether the service has heard of the namespace"),
});

const decidingRuleSchema = z.object({ policy: z.string(), line: z.number(), tier: tierSchema, action: actionSchema });

const sideSchema = z.object({
  verdict: z
    .enum(["open", "allowed", "denied", "unknown"])
    .describe("`open`: no policy governs this end in this direction. `unknown`: it depends on another team's jobs"),
  mode: modeSchema.nullable().describe("Under `audit`, what is denied is recorded and still passes"),
  policies: z.array(z.string()).describe("Those that govern it, as namespace/name"),
  tier: tierSchema.nullable().describe("The one that decides"),
  rule: decidingRuleSchema
    .nullable()
    .describe("The rule that decides. None does where a team's policies deny by allowing nothing"),
  enforced: z.boolean().describe("Whether the kernel has this verdict"),
  reason: z.string(),
});

export const verdictSchema = z.object({
  from: partySchema,
  to: partySchema,
  pairs: z.number().describe("How many pairs of allocations have this same verdict; `from` and `to` are one of them"),
  port: z.string().describe("As the receiver listens on it"),
  at: z.array(z.string()).describe("What the sender dials. The other ways to the receiver have verdicts of their own"),
  allowed: z.boolean().nullable().describe("null: this token cannot tell"),
  enforced: z.boolean().describe("Whether packets get this verdict"),
  egress: sideSchema,
  ingress: sideSchema,
  notes: z.array(z.string()),
});

export const explanationSchema = z.object({
  index: z.number(),
  stale: z.boolean(),
  allowed: z.boolean().nullable().describe("Whether every pair is, in every way. null: this token cannot tell"),
  enforced: z.boolean().describe("Whether every verdict is"),
  verdicts: z.array(verdictSchema),
  recorded: z.literal(true).optional().describe("One end has gone, so the verdicts are denials that were recorded"),
});

export const namedDenialSchema = z.object({
  id: z.string(),
  direction: directionSchema.describe("Whose policy denied it: the receiver's (`ingress`) or the sender's"),
  mode: modeSchema.describe("Under `audit` the packets passed"),
  from: partySchema,
  to: partySchema,
  protocol: z.string(),
  port: z.number().nullable().describe("As the receiver listens on it, where the receiver is known"),
  ports: z.number().optional().describe("Of a scan, which has no `port`: it tried at least this many ports"),
  label: z.string().nullable().describe("The receiver's label for that port"),
  cause: z
    .enum(["rule", "no-rule", "allowed", "unknown"])
    .describe("At that time. `no-rule`: no team's rule allowed it. `allowed`: by the policies, but not by the node"),
  policies: z.array(z.string()).describe("Those that decided then, as namespace/name"),
  tier: tierSchema.optional().describe("The one that denied it, where that can be told"),
  rule: decidingRuleSchema.optional().describe("The cluster policy's rule that denied it"),
  packets: z.number(),
  lastSeen: z.string(),
});

export const cutSchema = z.object({ namespace: z.string(), job: z.string(), at: z.string() });

export const denialListSchema = z.object({
  denials: z.array(namedDenialSchema).describe("The latest first"),
  more: z.number().describe("How many earlier ones `limit` has left out"),
  cut: z.array(cutSchema).describe("The governed jobs that have lost denials for lack of room, and when they last did"),
  now: z.string().describe("The service's time, for `since`"),
});

export const suggestionSchema = z.object({
  text: z.string().describe("A policy, in YAML"),
  flows: z.number().describe("How many kinds of traffic it was drafted from"),
});

export type Problem = z.infer<typeof problemSchema>;
export type Named = z.infer<typeof namedSchema>;
export type Party = z.infer<typeof partySchema>;
export type NodeStatus = z.infer<typeof nodeStatusSchema>;
export type Reach = z.infer<typeof reachSchema>;
export type PolicyStatus = z.infer<typeof policyStatusSchema>;
export type PolicyList = z.infer<typeof policyListSchema>;
export type AllocationPolicies = z.infer<typeof allocationPoliciesSchema>;
export type Change = z.infer<typeof changeSchema>;
export type Preview = z.infer<typeof previewSchema>;
export type Side = z.infer<typeof sideSchema>;
export type Verdict = z.infer<typeof verdictSchema>;
export type Explanation = z.infer<typeof explanationSchema>;
export type NamedDenial = z.infer<typeof namedDenialSchema>;
export type Cut = z.infer<typeof cutSchema>;
export type DenialList = z.infer<typeof denialListSchema>;
export type Suggestion = z.infer<typeof suggestionSchema>;

export function named({ id, name, namespace, job, parentJob, group }: Named): Named {
  return { id, name, namespace, job, parentJob, group };
}

/** A dispatched or periodic job goes by its parent, as it does in a policy. */
export function groupName({ namespace, job, parentJob, group }: Omit<Named, "id" | "name">): string {
  return `${namespace}/${parentJob ?? job}.${group}`;
}

export function describeParty({ ip, allocation, node, among, addresses }: Party): string {
  if (addresses !== undefined) return `${addresses}+ addresses`;
  if (among) return `perhaps ${among.map(({ namespace, name }) => `${namespace}/${name}`).join(" or ")} (${ip})`;
  const who = allocation === null ? node && `node ${node}` : `${allocation.namespace}/${allocation.name}`;
  return who === null ? (ip ?? "?") : ip === null ? who : `${who} (${ip})`;
}

/** `team`, or a cluster policy's tier and priority. */
export function describeTier({ tier, priority }: Pick<PolicyStatus, "tier" | "priority">): string {
  return priority === null ? tier : `${tier}:${priority}`;
}
