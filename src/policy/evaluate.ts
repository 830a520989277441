import { type Chain, type ChainRule, inRanges, type Mode, type Tier } from "../protocol/chain.ts";
import { covers, type Destination, type LabelledPort, resolvePorts } from "../protocol/ports.ts";

/** The first packet of a connection, as one chain sees it. */
export interface Packet {
  /** The other end's address. A node's senders may appear behind any of several. */
  remoteIps: readonly string[];
  /** Whether the kernel takes the other end for one of this rule's allocations or nodes. */
  isPeer(rule: ChainRule): boolean;
  /** The port on which the receiver listens, and the ports that it declares. */
  destination: Destination;
  declared: readonly LabelledPort[];
  /** In egress, the port in the packet. For a mapped port that is the node's, and a range is held against it. */
  dialled: Destination;
}

export interface Decision {
  allowed: boolean;
  /** Null if no rule decides, which allows. */
  rule: ChainRule | null;
  byRange: boolean;
  /** The rules that have passed it on to the next tier. */
  passedBy: ChainRule[];
  /** A rule that would allow the same two ends on other ports. */
  otherPorts: ChainRule | null;
}

/**
 * What a chain does with a packet, and by which rule. With `audit`, what it would do if every rule were enforced. The
 * agent's filters write the same matches for the kernel.
 */
export function evaluate({ direction, rules }: Chain, packet: Packet, mode: Mode = "enforce"): Decision {
  const { remoteIps, destination, declared, dialled } = packet;
  const passedBy: ChainRule[] = [];
  let otherPorts: ChainRule | null = null;
  let skipped: Tier | null = null;
  for (const rule of rules) {
    if (rule.tier === skipped || (rule.mode === "audit" && mode === "enforce")) continue;
    const hasPort = covers(resolvePorts(rule.ports, declared), destination);
    const isPeer = rule.any || packet.isPeer(rule);
    // A range names no receiver, so in egress it has no labels.
    const rangeHasPort = direction === "ingress" ? hasPort : covers(resolvePorts(rule.ports, []), dialled);
    const inRange = remoteIps.filter((ip) => inRanges(ip, rule.ranges)).length;
    const byRange = rangeHasPort && inRange > 0 && (rule.action === "deny" || inRange === remoteIps.length);
    if (!(isPeer && hasPort) && !byRange) {
      if (isPeer && rule.action === "allow") otherPorts ??= rule;
    } else if (rule.action === "pass") {
      passedBy.push(rule);
      skipped = rule.tier;
    } else return { allowed: rule.action === "allow", rule, byRange: !(isPeer && hasPort), passedBy, otherPorts };
  }
  return { allowed: true, rule: null, byRange: false, passedBy, otherPorts };
}
