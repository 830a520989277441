import { z } from "zod";
import { portNumber } from "./ports.ts";
import { isAddress } from "./sets.ts";

// The texts that are JSON. They are apart from sets.ts because the gate loads that, and must not wait for zod.

const ip = z.string().refine(isAddress, "is not an IP address");

const declaredPortSchema = z.object({
  label: z.string(),
  port: portNumber,
  fronts: portNumber.optional(),
  hostPort: portNumber,
  hostIps: z.array(ip),
  exceptIps: z.array(ip).optional(),
});

export const localAllocationSchema = z.object({
  id: z.string(),
  /** Neither list has an address that is in conflict. */
  clusterScoped: z.array(ip),
  nodeScoped: z.array(ip),
  ports: z.array(declaredPortSchema),
  /** Some task of it is on the host's network. */
  onHost: z.boolean(),
  /** The lists of peers that it is in. Only those that deny, if its node cannot keep others from using its addresses. */
  peerOf: z.array(z.string()),
  /** A rule names it, but no rules can govern it yet. The task that is about to start may change that. */
  wouldBePeer: z.literal(true).optional(),
  /** The IDs of its classes. Null is open. */
  ingress: z.string().nullable(),
  egress: z.string().nullable(),
});

const names = z.array(z.string());

const selectorSchema = z.object({
  namespace: z.union([z.string(), names]),
  job: names.optional(),
  group: names.optional(),
  meta: z.record(z.string(), names).optional(),
  get except() {
    return z.array(selectorSchema).optional();
  },
});

/** With these, a node can close an allocation of which the service has not told it. */
export const governedSchema = selectorSchema.extend({ ingress: z.boolean(), egress: z.boolean() });

export const knownNodeSchema = z.object({
  id: z.string(),
  tag: z.string(),
  name: z.string(),
  /** Those that its agent has reported, without any that another node has too. With no agent, the one that Nomad has. */
  addresses: z.array(ip),
  /** It has no agent that enforces. */
  off: z.literal(true).optional(),
});

export type LocalAllocation = z.infer<typeof localAllocationSchema>;
export type Governed = z.infer<typeof governedSchema>;
export type KnownNode = z.infer<typeof knownNodeSchema>;
