import { type ChainRule, type Direction, namesNode } from "../protocol/chain.ts";
import { type Host, hasRules, ipsOf, isPeerIn, type PeerList } from "./member.ts";
import type { Connection, Way } from "./ways.ts";

// Whether the kernels take one end of a connection for a rule's peer. This reads the sets as the agents do.

export interface Attempt extends Way {
  connection: Connection;
}

export function isInList(list: PeerList, { connection: { from, to }, source, target }: Attempt): boolean {
  if (list.direction === "egress") {
    if (to.member === null || !isPeerIn(to.member, list)) return false;
    if (list.purpose === "deny") return target?.node === undefined;
    return (to.member.onHost || ipsOf(to.member.record).length > 0) && (target?.isEndpoint ?? true);
  }
  const { host, kind } = source;
  if (list.purpose === "deny" && host !== undefined && !hasRules(host) && (kind === "masqueraded" || kind === "node")) {
    return [...host.members].some((member) => member.behindNode && isPeerIn(member, list));
  }
  if (from.member === null || !isPeerIn(from.member, list) || kind === "node") return false;
  if (list.purpose === "deny" || kind === "own") return true;
  return kind === "masqueraded" && (host === to.member?.host || isNodesOwn(source));
}

export function isNamedNode(rule: ChainRule, direction: Direction, { connection, source, target }: Attempt): boolean {
  const names = (host: Host | undefined): boolean => host?.listed != null && namesNode(rule, host.listed.name);
  if (direction === "egress") {
    const node = target?.node;
    return names(node) || (rule.ownNode && node !== undefined && node === connection.from.member?.host);
  }
  const { host, kind } = source;
  if (host === undefined || !names(host)) return false;
  // With no guard there, a node cannot be told from its allocations. It is then denied with them, and never allowed.
  if (!hasRules(host)) return rule.action === "deny" && (kind === "node" || kind === "masqueraded");
  return kind === "node" && (rule.action === "deny" || isNodesOwn(source));
}

/** Whether receivers can know the sender's node by the addresses that they see. */
export function isNodesOwn({ host, seenAs }: Way["source"]): boolean {
  return seenAs.length > 0 && seenAs.every((ip) => host?.addresses.includes(ip));
}
