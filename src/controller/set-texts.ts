import type { Policy, Selector } from "../policy/policy.ts";
import { byName, inUnknownNamespaces, type Namespaces } from "../policy/resolve.ts";
import { DIRECTIONS } from "../protocol/chain.ts";
import { covers, resolvePorts } from "../protocol/ports.ts";
import type { Governed, KnownNode, ListedAllocation, Role } from "../protocol/set-schemas.ts";
import { readEndpoints } from "../protocol/sets.ts";
import { TRANSPORTS } from "../protocol/without-zod.ts";
import {
  type Class,
  type Host,
  hasRules,
  type Identity,
  ipsOf,
  isGuardedPeer,
  isPeerIn,
  type Member,
  type PeerList,
} from "./member.ts";
import { declaredPorts } from "./member-facts.ts";

// The texts of each kind of set in protocol/sets.ts. An edit and a whole set are both made with these.

export function allocationText(member: Member): string {
  const { record, host, onHost } = member;
  return JSON.stringify({
    id: record.id,
    role: roleOf(member.identity.id, member.obstacle),
    clusterScoped: ipsOf(record, "cluster"),
    nodeScoped: ipsOf(record, "node"),
    ports: declaredPorts(record, host),
    onHost,
    masqueraded: record.addresses.some((each) => each.masqueradedBeyond && !each.conflict) || undefined,
  } satisfies ListedAllocation);
}

export function roleText({ identity, obstacle }: Member, texts = identity.roleTexts): string {
  return obstacle === null ? texts.governed : texts.ungoverned;
}

/** What `identity.roleTexts` should be. */
export function roleTextsOf(identity: Pick<Identity, "id" | "classes" | "peerOf">): Identity["roleTexts"] {
  const textOf = (obstacle: string | null): string => {
    const lists = [...identity.peerOf].filter((list) => isPeerIn({ identity, obstacle }, list));
    return JSON.stringify({
      role: roleOf(identity.id, obstacle),
      peerOf: lists.map(({ id }) => id).sort(),
      wouldBePeer: (obstacle !== null && identity.peerOf.size > 0) || undefined,
      ingress: identity.classes.ingress?.id ?? null,
      egress: identity.classes.egress?.id ?? null,
    } satisfies Role);
  };
  return { governed: textOf(null), ungoverned: textOf("any obstacle") };
}

function roleOf(identityId: string, obstacle: string | null): string {
  return obstacle === null ? identityId : `${identityId}!`;
}

/** What one peer adds to its list's set, apart from the tag of its node, which it may share with others. */
export function peerTexts(member: Member, list: PeerList): string[] {
  const { endpoints, undisputedEndpoints, onHost } = member;
  if (list.purpose === "mapped") return endpoints !== null && mapsOneOf(list, endpoints) ? [endpoints] : [];
  if (!isPeerIn(member, list)) return [];
  if (list.purpose === "deny") return list.direction === "ingress" ? deniedSources(member) : [endpoints ?? []].flat();
  if (list.direction === "ingress") return ipsOf(member.record, "cluster");
  return undisputedEndpoints === null || (!onHost && ipsOf(member.record).length === 0) ? [] : [undisputedEndpoints];
}

/** A node with no guards cannot hold a denied sender back, so the receiver denies the whole node. */
function deniedSources(member: Member): string[] {
  const { addresses, node } = member.record;
  const own = addresses.flatMap(({ ip, scope }) => (scope === "cluster" ? ip : []));
  return member.behindNode && !hasRules(member.host) && node.address !== null ? [...own, node.address] : own;
}

function mapsOneOf(list: PeerList, endpoints: string): boolean {
  const declared = readEndpoints(endpoints).ports;
  const ports = resolvePorts(list.ports, declared);
  const numbers = declared.flatMap(({ port, hostPort }) => [port, hostPort]);
  return numbers.some((port) => TRANSPORTS.some((protocol) => covers(ports, { protocol, port })));
}

export function* listTexts(list: PeerList): Generator<string> {
  const senders = new Set<string>();
  for (const { members } of list.identities) {
    for (const member of members) {
      yield* peerTexts(member, list);
      if (isGuardedPeer(member, list)) senders.add(member.host.tag);
    }
  }
  yield* senders;
}

/** An allocation's text among the members of its classes. Nobody guards one that its own node leaves open. */
export function memberText({ endpoints, host }: Pick<Member, "endpoints" | "host">): string | null {
  return hasRules(host) ? endpoints : null;
}

export function* memberTexts({ identities }: Class): Generator<string> {
  for (const { members } of identities) {
    for (const member of members) {
      const text = memberText(member);
      if (text !== null) yield text;
    }
  }
}

/**
 * Who must start closed for this policy: those that it governs, and those that it denies. Until the other end has heard
 * of a denied newcomer, it would take that for anybody else.
 */
export function governedTexts(policy: Policy, namespaces: Namespaces): string[] {
  if (policy.mode !== "enforce") return [];
  const closed = (selector: Selector, ingress: boolean, egress: boolean): Governed[] =>
    [byName(selector, namespaces), inUnknownNamespaces(selector, namespaces) ?? []]
      .flat()
      .map((each) => ({ ...each, ingress, egress }));
  const denied = DIRECTIONS.flatMap((direction) =>
    (policy[direction] ?? [])
      .flatMap(({ action = "allow", selectors }) => (action === "allow" ? [] : selectors))
      .map((peer) => (peer.namespace.length > 0 ? peer : { ...peer, ...namespacesOf(policy.select) }))
      .flatMap((peer) => closed(peer, direction === "egress", direction === "ingress")),
  );
  return [...closed(policy.select, policy.ingress !== null, policy.egress !== null), ...denied].map((each) =>
    JSON.stringify(each),
  );
}

function namespacesOf({ namespace, namespaceMeta }: Selector): Selector {
  return { namespace, ...(namespaceMeta && { namespaceMeta }) };
}

export function nodeTexts(host: Host): string[] {
  const { id, tag, listed } = host;
  const name = listed?.name ?? "";
  if (hasRules(host)) return [JSON.stringify({ id, tag, name, addresses: host.addresses } satisfies KnownNode)];
  const addresses = [listed?.address ?? []].flat();
  return listed === null ? [] : [JSON.stringify({ id, tag, name, addresses, off: true } satisfies KnownNode)];
}
