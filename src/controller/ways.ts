import { familyOf, inRange, isLoopback } from "../model/ip.ts";
import { isBehindNode } from "../model/reach.ts";
import type { Destination } from "../protocol/ports.ts";
import type { DeclaredPort } from "../protocol/sets.ts";
import { type Host, hasRules, type Member } from "./member.ts";
import { declaredPorts, isLeftToNode, NO_CGROUP } from "./member-facts.ts";
import type { PolicyIndex } from "./policy-index.ts";

// The ways in which one end of a connection can reach the other. Each can have a verdict of its own.

/** An allocation, perhaps at one of its addresses; or an address alone. */
export type End = { member: Member; ip: string | null } | { member: null; ip: string };

export interface Connection {
  from: End;
  to: End;
  /** As the receiver listens on it. */
  destination: Destination;
  /** Set when the question names a port of the receiver's node. */
  hostPort?: number;
}

/** One address of the sender's, and what it dials. */
export interface Way {
  source: Origin;
  /** Null if nothing leads from the sender to the receiver. */
  target: Target | null;
}

export interface Origin {
  /** The node that the packets come from, if we know it. */
  host: Host | undefined;
  /** The addresses that the receiver may see. Which of its own a node sends from depends on routes that we do not know. */
  seenAs: string[];
  /** `own`: as itself. `masqueraded`: as its node, which can tell it apart. `node`: it is its node. `none`: by no address that it can be allowed. */
  kind: "own" | "masqueraded" | "node" | "none";
  /** It is a task on the node's own network. */
  onHost?: true;
}

export interface Target {
  ip: string;
  dialled: Destination;
  /** Whether the receiver's `Endpoints` have it, and so a rule that names the receiver can allow it. */
  isEndpoint: boolean;
  isMapped: boolean;
  /** The node whose own processes it leads to. */
  node?: Host | undefined;
}

export function waysOf(connection: Connection, index: PolicyIndex): Way[] {
  const { from, to } = connection;
  const host = senderHostOf(from, index);
  const ways = targetsOf(connection, host, index).flatMap((target) =>
    sourcesOf(from, host, to, familyOf(target.ip), target).map((source) => ({ source, target })),
  );
  if (ways.length > 0) return ways;
  // There is no way, or none yet. What the rules say of the two ends is still worth telling.
  const sources = ([4, 6] as const).flatMap((family) => sourcesOf(from, host, to, family, null));
  return [
    { source: sources[0] ?? { host, seenAs: [], kind: "none" }, target: targetsOf(connection, host, index)[0] ?? null },
  ];
}

export function senderHostOf({ member, ip }: End, index: PolicyIndex): Host | undefined {
  return member?.host ?? (ip === null ? undefined : index.hosts.withAddress(ip));
}

/** Whether an address leads to this node, but only from the node itself: loopback, or its own on one of its bridges. */
export function isInnerAddress(ip: string, host: Host | undefined): boolean {
  return isLoopback(ip) || bridgeAddressesOf(host).includes(ip);
}

function bridgeAddressesOf(host: Host | undefined): string[] {
  return host?.enforcer?.hostNetwork?.bridgeAddresses ?? [];
}

/** Whether a port of a node, at one of its addresses, leads to the allocation that declares it. */
function leadsTo(port: DeclaredPort, ip: string, host: Host): boolean {
  const { hostIps } = port;
  return hostIps.includes(ip) || (hostIps.length > 0 && isInnerAddress(ip, host) && !isLeftToNode(port, ip));
}

function targetsOf(
  { to, destination, hostPort }: Connection,
  senderHost: Host | undefined,
  index: PolicyIndex,
): Target[] {
  if (to.member === null) {
    const node = isInnerAddress(to.ip, senderHost) ? senderHost : index.hosts.withAddress(to.ip);
    return [{ ip: to.ip, dialled: destination, isEndpoint: false, isMapped: false, node }];
  }
  const { record, host } = to.member;
  if (to.ip !== null && isLoopback(to.ip) && hostPort === undefined)
    return [{ ip: to.ip, dialled: destination, isEndpoint: false, isMapped: false }];
  if (record.addressStatus === "host") {
    const declared = declaredPorts(record, host).find(
      ({ port, hostIps }) => port === destination.port && hostIps.length > 0,
    );
    const ip = to.ip ?? declared?.hostIps[0] ?? record.node.address;
    const isEndpoint = declared !== undefined && ip !== null && leadsTo(declared, ip, host);
    return ip === null
      ? []
      : [{ ip, dialled: destination, isEndpoint, isMapped: false, node: isEndpoint ? undefined : host }];
  }
  const direct = record.addresses
    .filter(({ ip, scope }) => ip === (to.ip ?? ip) && (scope === "cluster" || host === senderHost))
    .map(({ ip, conflict }) => ({ ip, dialled: destination, isEndpoint: !conflict, isMapped: false }));
  const isMapped = hostPort !== undefined || (isBehindNode(record) && (to.ip === null || direct.length === 0));
  if (destination.protocol === "icmp" || !isMapped) return direct;
  const mapped = declaredPorts(record, host).flatMap((port) => {
    const ip = hostPort === undefined ? port.hostIps[0] : to.ip;
    if (!ip || port.port !== destination.port || port.hostPort !== (hostPort ?? port.hostPort)) return [];
    return { ip, dialled: { ...destination, port: port.hostPort }, isEndpoint: leadsTo(port, ip, host), isMapped };
  });
  return [...direct, ...mapped];
}

function sourcesOf(from: End, host: Host | undefined, to: End, family: 4 | 6, target: Target | null): Origin[] {
  if (from.member === null) {
    return familyOf(from.ip) === family ? [{ host, seenAs: [from.ip], kind: host ? "node" : "none" }] : [];
  }
  const ofNode = outwardAddresses(from.member, family);
  const own = from.member.record.addresses
    .filter((address) => address.family === family && address.ip === (from.ip ?? address.ip))
    .map(({ ip, scope, conflict, masqueradedBeyond: cidr }): Origin => {
      const isInRange = cidr === undefined || (target !== null && inRange(target.ip, cidr));
      const asItself = (scope === "cluster" && isInRange) || host === to.member?.host;
      return { host, seenAs: asItself ? [ip] : ofNode, kind: conflict ? "none" : asItself ? "own" : "masqueraded" };
    });
  if (!sendsFromHost(from)) return own;

  const isToldApart = from.member.obstacle !== NO_CGROUP && hasRules(from.member.host);
  const inner = target !== null && to.member?.host === from.member.host ? innerSource(target.ip, to.member) : null;
  const seenAs = inner === null ? ofNode : [inner];
  const onHost: Origin[] =
    seenAs.length === 0 ? [] : [{ host, seenAs, kind: isToldApart ? "masqueraded" : "node", onHost: true }];
  if (own.length === 0 || target === null || !isLoopback(target.ip)) return [...own, ...onHost];
  // It has tasks of both kinds, and the two networks each have a loopback.
  return to.member === from.member && !target.isMapped ? own : onHost;
}

/** Whether the question is about a task on its node's own network. The allocation may have other tasks too. */
export function sendsFromHost({ member, ip }: End): boolean {
  return member !== null && (member.record.addressStatus === "host" || (member.onHost && ip === null));
}

/** Those that its node's agent has reported, or else the one that Nomad has. */
function outwardAddresses({ host, record }: Member, family: 4 | 6): string[] {
  const ofFamily = (ips: string[]): string[] => ips.filter((ip) => familyOf(ip) === family);
  const reported = ofFamily(host.addresses);
  return reported.length > 0 ? reported : ofFamily([record.node.address ?? []].flat());
}

/** The address from which a node dials one of its own allocations, if that is not one of its outward ones. */
function innerSource(dialled: string, { host, record }: Member): string | null {
  if (isLoopback(dialled)) return familyOf(dialled) === 4 ? "127.0.0.1" : dialled;
  if (isInnerAddress(dialled, host)) return dialled;
  if (!record.addresses.some(({ ip, scope }) => ip === dialled && scope === "node")) return null;
  // The bridges' subnets do not overlap, so the receiver's bridge is the one whose address shares the longest prefix.
  const onBridges = bridgeAddressesOf(host).filter((ip) => familyOf(ip) === familyOf(dialled));
  for (let bits = familyOf(dialled) === 4 ? 32 : 128; bits >= 0; bits--) {
    const nearest = onBridges.find((ip) => inRange(ip, `${dialled}/${bits}`));
    if (nearest !== undefined) return nearest;
  }
  return null;
}
