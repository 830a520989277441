import { type Chain, type ChainRule, inRanges } from "../protocol/chain.ts";
import { covers, type Destination, type LabelledPort, resolvePorts } from "../protocol/ports.ts";

/** The first packet of a connection, as one chain sees it. */
export interface Packet {
  /** The other end's address. A range must hold each of them: a node's senders may appear behind any of several. */
  remoteIps: readonly string[];
  /** Whether the set that the kernel has for this rule's peers holds the other end. */
  isPeer(rule: ChainRule): boolean;
  /** The port on which the receiver listens, and the ports that it declares. */
  destination: Destination;
  declared: readonly LabelledPort[];
  /** In egress, the port in the packet. For a mapped port that is the node's, and a range is held against it. */
  dialled: Destination;
}

export type Decision =
  | { allowed: true; rule: ChainRule; by: "peers" | "range" }
  /** `otherPorts` is a rule that would allow the same two ends on other ports. */
  | { allowed: false; otherPorts: ChainRule | null };

/** What a chain does with a packet, and by which rule. The agent's filters.ts writes the same matches for the kernel. */
export function evaluate({ direction, rules }: Chain, packet: Packet): Decision {
  const { remoteIps, destination, declared, dialled } = packet;
  let otherPorts: ChainRule | null = null;
  for (const rule of rules) {
    const hasPort = covers(resolvePorts(rule.ports, declared), destination);
    if (packet.isPeer(rule)) {
      if (hasPort) return { allowed: true, rule, by: "peers" };
      otherPorts ??= rule;
    }
    // A range names no receiver, so in egress it has no labels.
    const rangeHasPort = direction === "ingress" ? hasPort : covers(resolvePorts(rule.ports, []), dialled);
    if (rangeHasPort && remoteIps.length > 0 && remoteIps.every((ip) => inRanges(ip, rule.ranges))) {
      return { allowed: true, rule, by: "range" };
    }
  }
  return { allowed: false, otherPorts };
}
