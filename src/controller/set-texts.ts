import type { Policy } from "../policy/policy.ts";
import type { EnforcingNode, Governed, LocalAllocation } from "../protocol/set-schemas.ts";
import {
  type Class,
  declaredPorts,
  type Host,
  hasRules,
  ipsOf,
  isMasqueradedPeer,
  type Member,
  type PeerList,
} from "./member.ts";

// The texts of each kind of set in protocol/sets.ts. An edit and a whole set are both made with these.

export function allocationText({ record, identity, host, obstacle }: Member): string {
  return JSON.stringify({
    id: record.id,
    clusterScoped: ipsOf(record, "cluster"),
    nodeScoped: ipsOf(record, "node"),
    ports: declaredPorts(record, host),
    nodeAddress: record.node.address,
    peerOf: obstacle === null ? Array.from(identity.peerOf, ({ id }) => id).sort() : [],
    ingress: identity.classes.ingress?.id ?? null,
    egress: identity.classes.egress?.id ?? null,
  } satisfies LocalAllocation);
}

/** What one peer adds to its list's set, apart from the tag of its node, which it may share with others. */
export function peerTexts({ record, obstacle, undisputedEndpoints }: Member, { direction }: PeerList): string[] {
  if (obstacle !== null) return [];
  if (direction === "ingress") return ipsOf(record, "cluster");
  return undisputedEndpoints === null || ipsOf(record).length === 0 ? [] : [undisputedEndpoints];
}

export function* listTexts(list: PeerList): Generator<string> {
  const senders = new Set<string>();
  for (const { members } of list.identities) {
    for (const member of members) {
      yield* peerTexts(member, list);
      if (list.direction === "ingress" && isMasqueradedPeer(member, list)) senders.add(member.host.tag);
    }
  }
  yield* senders;
}

export function* memberTexts({ identities }: Class): Generator<string> {
  for (const { members } of identities) for (const { endpoints } of members) if (endpoints !== null) yield endpoints;
}

export function governedTexts(policy: Policy | null): string[] {
  if (policy?.mode !== "enforce") return [];
  const { namespace, select, ingress, egress } = policy;
  return [
    JSON.stringify({ ...select, namespace, ingress: ingress !== null, egress: egress !== null } satisfies Governed),
  ];
}

export function nodeTexts(host: Host): string[] {
  const { id, tag, addresses } = host;
  return hasRules(host) ? [JSON.stringify({ id, tag, addresses } satisfies EnforcingNode)] : [];
}
