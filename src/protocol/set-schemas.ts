import { z } from "zod";
import { portNumber } from "./ports.ts";
import { isAddress } from "./sets.ts";

// The texts that are JSON. They are apart from sets.ts because the gate loads that, and must not wait for zod.

const ip = z.string().refine(isAddress, "is not an IP address");

const declaredPortSchema = z.object({
  label: z.string(),
  port: portNumber,
  hostPort: portNumber,
  hostIps: z.array(ip),
});

export const localAllocationSchema = z.object({
  id: z.string(),
  /** Neither list has an address that is in conflict. */
  clusterScoped: z.array(ip),
  nodeScoped: z.array(ip),
  ports: z.array(declaredPortSchema),
  /** The address that Nomad has for its node. */
  nodeAddress: ip.nullable(),
  /** The lists of peers that it is in. None if its node cannot keep others from using its addresses. */
  peerOf: z.array(z.string()),
  /** The IDs of its classes. Null is open. */
  ingress: z.string().nullable(),
  egress: z.string().nullable(),
});

const names = z.array(z.string());

/** With these, a node can close an allocation of which the service has not told it. */
export const governedSchema = z.object({
  namespace: z.string(),
  job: names.optional(),
  group: names.optional(),
  meta: z.record(z.string(), names).optional(),
  ingress: z.boolean(),
  egress: z.boolean(),
});

export const enforcingNodeSchema = z.object({
  id: z.string(),
  tag: z.string(),
  /** Those that its agent has reported, without any that another node has too. */
  addresses: z.array(ip),
});

export type LocalAllocation = z.infer<typeof localAllocationSchema>;
export type Governed = z.infer<typeof governedSchema>;
export type EnforcingNode = z.infer<typeof enforcingNodeSchema>;
