import { z } from "zod";
import { DIRECTIONS } from "./chain.ts";
import { portNumber } from "./ports.ts";
import { isAddress, readEndpoints } from "./sets.ts";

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

export const listedAllocationSchema = z.object({
  id: z.string(),
  role: z.string(),
  /** Neither list has an address that is in conflict. */
  clusterScoped: z.array(ip),
  nodeScoped: z.array(ip),
  ports: z.array(declaredPortSchema),
  /** Some task of it is on the host's network. */
  onHost: z.boolean(),
  /** Its node masquerades one of its cluster-scoped addresses. */
  masqueraded: z.literal(true).optional(),
});

/** What the policies make of an allocation. */
export const roleSchema = z.object({
  role: z.string(),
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

export function areEndpoints(text: string): boolean {
  const { addresses, ports } = readEndpoints(text);
  const isPort = (number: number): boolean => portNumber.safeParse(number).success;
  return (
    addresses.every(isAddress) &&
    ports.every(
      (each) => isPort(each.port) && isPort(each.fronts ?? 0) && isPort(each.hostPort) && each.hostIps.every(isAddress),
    )
  );
}

/** A class's rules allowed this address as its holder's until the index `at`. */
const releasedAddressSchema = z.object({ classId: z.string(), ip, holder: z.string(), at: z.number() });

/** A member of a class, whose node has confirmed no index after `confirmed`. */
const lateReceiverSchema = z.object({
  classId: z.string(),
  direction: z.enum(DIRECTIONS),
  receiver: z.string(),
  endpoints: z.string().refine(areEndpoints, "cannot be read"),
  confirmed: z.number(),
});

export const releaseRowSchema = z.union([releasedAddressSchema, lateReceiverSchema]);

export type ReleasedAddress = z.infer<typeof releasedAddressSchema>;
export type LateReceiver = z.infer<typeof lateReceiverSchema>;
export type ReleaseRow = z.infer<typeof releaseRowSchema>;
export type ListedAllocation = z.infer<typeof listedAllocationSchema>;
export type Role = z.infer<typeof roleSchema>;
export type LocalAllocation = ListedAllocation & Role;
export type Governed = z.infer<typeof governedSchema>;
export type KnownNode = z.infer<typeof knownNodeSchema>;
