import { isIP } from "node:net";
import { z } from "zod";
import { parseCidr } from "../model/ip.ts";

// What the service tells one node's agent to enforce. The service has resolved every selector and port label, so the
// agent only translates. Addresses and numbers go into a ruleset as they are, which is why they are checked here.

const isAddress = (text: string): boolean => isIP(text) !== 0 && !text.includes("%");
const ip = z.string().refine(isAddress, "is not an IP address");
/** For long lists: one check of the whole is several times quicker than one of each item. */
const ips = z.array(z.string()).refine((list) => list.every(isAddress), "has an item that is not an IP address");
const cidr = z.string().refine((text) => parseCidr(text) !== null, "is not a CIDR");
const port = z.number().int().min(0).max(65_535);
const transport = z.enum(["tcp", "udp"]);

const ports = z
  .array(z.union([z.object({ protocol: transport, from: port, to: port }), z.object({ protocol: z.literal("icmp") })]))
  .nullable()
  .describe("null: every protocol and port");
const maxStaleMs = z.number().positive().nullable().describe("It closes once the agent has not been current this long");

const ruleSchema = z.union([
  z.object({ set: z.string().describe("A key of `sets`"), ports, maxStaleMs }),
  z.object({ endpointSet: z.string().describe("A key of `endpointSets`; egress only"), maxStaleMs }),
  z.object({ cidr, except: z.array(cidr), ports }),
]);

const filterSchema = z.object({
  mode: z.enum(["enforce", "audit"]).describe("What no rule allows is recorded, and under `enforce` also dropped"),
  rules: z.array(ruleSchema),
});

const mappedSchema = z
  .array(z.object({ ip, hostPort: port, port }))
  .describe("Where a port of its node leads to a port of its own, over TCP and UDP");

const localAllocationSchema = z.object({
  id: z.string(),
  addresses: z.array(ip).describe("Without those in conflict"),
  mapped: mappedSchema,
  peer: z.boolean().describe("Its addresses have rights somewhere, so no other allocation may use them"),
  ingress: filterSchema.nullable().describe("null: open"),
  egress: filterSchema.nullable().describe("null: open"),
});

/** A receiver on another node sees only this node's address, so this node tells its own senders apart for it. */
const guardSchema = z.object({
  key: z.string().describe("Reported back once the guard is in the kernel"),
  allocation: z.string().describe("The receiver's ID"),
  addresses: z.array(ip).describe("The receiver's cluster-scoped addresses"),
  mapped: mappedSchema,
  ingress: filterSchema.describe("Its peers are senders on this node; its ports are those the receiver listens on"),
});

const names = z.array(z.string());

/** Whom an enforced policy governs. With these, a node can close an allocation of which the service has not told it. */
const governedSchema = z.object({
  namespace: z.string(),
  job: names.optional(),
  group: names.optional(),
  meta: z.record(z.string(), names).optional(),
  ingress: z.boolean(),
  egress: z.boolean(),
});

/** What the service answers on `/v1/node/:id/rules`. */
export const nodeRulesSchema = z.object({
  index: z.number(),
  version: z.string().describe("Changes when the content does, `selectorsVersion` included; alike on every replica"),
  stale: z.boolean(),
  allocations: z.array(localAllocationSchema).describe("Every allocation that the feed has on this node"),
  guards: z.array(guardSchema),
  sets: z
    .record(z.string(), ips.nullable())
    .describe("A key stays the same while its members change. null: as in the version that the query names"),
  endpointSets: z.record(z.string(), z.array(z.tuple([ip, transport, port])).nullable()).describe("Likewise"),
  policies: z
    .array(z.string())
    .optional()
    .describe("For the agent to keep and hand back. Left out when they are as in the version that the query names"),
  selectorsVersion: z.string(),
  selectors: z.array(governedSchema).optional().describe("Left out when the query names this `selectorsVersion`"),
});

export type NodeRules = z.infer<typeof nodeRulesSchema>;
export type LocalAllocation = z.infer<typeof localAllocationSchema>;
export type Guard = z.infer<typeof guardSchema>;
export type Filter = z.infer<typeof filterSchema>;
export type Rule = z.infer<typeof ruleSchema>;
export type Ports = z.infer<typeof ports>;
export type MappedPort = Guard["mapped"][number];
export type Governed = z.infer<typeof governedSchema>;
export type Direction = "ingress" | "egress";
