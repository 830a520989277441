import { familyOf, isLoopback } from "../model/ip.ts";
import { isBehindNode } from "../model/reach.ts";
import { masqueradeAddresses } from "../protocol/chain.ts";
import type { Destination } from "../protocol/ports.ts";
import { type Host, hasRules, type Member } from "./member.ts";
import { declaredPorts, NO_CGROUP } from "./member-facts.ts";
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
  source: Source;
  /** Null if nothing leads from the sender to the receiver. */
  target: Target | null;
}

export interface Source {
  /** The node that the packets come from, if we know it. */
  host: Host | undefined;
  /** The addresses that the receiver may see. */
  seenAs: string[];
  /** `own`: as itself. `masqueraded`: as its node, which can tell it apart. `node`: it is its node. `none`: by no address that it can be allowed. */
  kind: "own" | "masqueraded" | "node" | "none";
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
  const host = from.member?.host ?? (from.ip === null ? undefined : index.hosts.withAddress(from.ip));
  const ways = targetsOf(connection, host, index).flatMap((target) =>
    sourcesOf(from, host, to, familyOf(target.ip)).map((source) => ({ source, target })),
  );
  if (ways.length > 0) return ways;
  // There is no way, or none yet. What the rules say of the two ends is still worth telling.
  const sources = ([4, 6] as const).flatMap((family) => sourcesOf(from, host, to, family));
  return [
    { source: sources[0] ?? { host, seenAs: [], kind: "none" }, target: targetsOf(connection, host, index)[0] ?? null },
  ];
}

function targetsOf(
  { to, destination, hostPort }: Connection,
  senderHost: Host | undefined,
  index: PolicyIndex,
): Target[] {
  if (to.member === null) {
    const node = isLoopback(to.ip) ? senderHost : index.hosts.withAddress(to.ip);
    return [{ ip: to.ip, dialled: destination, isEndpoint: false, isMapped: false, node }];
  }
  const { record, host } = to.member;
  if (to.ip !== null && isLoopback(to.ip))
    return [{ ip: to.ip, dialled: destination, isEndpoint: false, isMapped: false }];
  if (record.addressStatus === "host") {
    const declared = declaredPorts(record, host).find(
      ({ port, hostIps }) => port === destination.port && hostIps.length > 0,
    );
    const ip = to.ip ?? declared?.hostIps[0] ?? record.node.address;
    const isEndpoint = declared?.hostIps.includes(ip ?? "") ?? false;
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
    return { ip, dialled: { ...destination, port: port.hostPort }, isEndpoint: port.hostIps.includes(ip), isMapped };
  });
  return [...direct, ...mapped];
}

function sourcesOf(from: End, host: Host | undefined, to: End, family: 4 | 6): Source[] {
  if (from.member === null) {
    return familyOf(from.ip) === family ? [{ host, seenAs: [from.ip], kind: host ? "node" : "none" }] : [];
  }
  const { node, addresses, addressStatus } = from.member.record;
  const ofNode = masqueradeAddresses(node.address, from.member.host.addresses, family);
  if (addressStatus === "host") {
    const isToldApart = from.member.obstacle !== NO_CGROUP && hasRules(from.member.host);
    return ofNode.length === 0 ? [] : [{ host, seenAs: ofNode, kind: isToldApart ? "masqueraded" : "node" }];
  }
  return addresses
    .filter((address) => address.family === family && address.ip === (from.ip ?? address.ip))
    .map(({ ip, scope, conflict }) => {
      const asItself = scope === "cluster" || host === to.member?.host;
      return { host, seenAs: asItself ? [ip] : ofNode, kind: conflict ? "none" : asItself ? "own" : "masqueraded" };
    });
}
