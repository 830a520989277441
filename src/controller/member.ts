import type { Allocation } from "../model/record.ts";
import type { Policy, Selector } from "../policy/policy.ts";
import { isLabel } from "../policy/ports.ts";
import type { Chain, Direction } from "../protocol/chain.ts";
import type { Workload } from "../protocol/policy-selector.ts";
import { type DeclaredPort, writeEndpoints } from "../protocol/sets.ts";
import type { SharedSet } from "./shared-set.ts";
import type { Enforcer } from "./tables.ts";

// What the policy index is made of. Each `…At` is the feed's index at which something last changed.
//
//   Host ◄── Member ──► Identity ──► Class (one for each direction) ──► PeerList ──► Identity …

/** One live allocation. */
export interface Member {
  record: Allocation;
  readonly identity: Identity;
  readonly host: Host;
  /** Why no rules govern it, for which it is also allowed nothing as a peer. Null if they can. */
  obstacle: string | null;
  /** Its `Endpoints`, as they are in the sets; null if other nodes cannot reach it. */
  endpoints: string | null;
  /** The same without any address in conflict. A guard must cover such an address, but no rule may allow it. */
  undisputedEndpoints: string | null;
  changedAt: number;
  /** When it took this identity in place of another; 0 if it never had another. */
  readonly movedAt: number;
}

/** All allocations that no selector can tell apart. Selectors are held against these, of which there are far fewer. */
export interface Identity extends Workload {
  readonly key: string;
  readonly members: Set<Member>;
  /** How many of them have an obstacle. */
  ungoverned: number;
  policies: Policy[];
  readonly classes: Record<Direction, Class | null>;
  readonly peerOf: Set<PeerList>;
  /** When its chains, or the lists that it is in, last changed. */
  changedAt: number;
}

/** The allocations that the same policies govern in one direction. They share one chain, and one guard on each node. */
export interface Class {
  readonly id: string;
  policies: Policy[];
  chain: Chain;
  lists: PeerList[];
  readonly identities: Set<Identity>;
  readonly sets: { chain: SharedSet; members: SharedSet };
}

/** The selectors of a rule, and what they match. */
export interface PeerList {
  readonly id: string;
  readonly direction: Direction;
  readonly selectors: Selector[];
  /** How many rules have it. */
  uses: number;
  readonly identities: Set<Identity>;
  readonly classes: Set<Class>;
  /** Its `sources` in ingress, and its `destinations` in egress. */
  readonly set: SharedSet;
}

/** A node that has allocations or an agent. */
export interface Host {
  readonly id: string;
  readonly tag: string;
  readonly members: Set<Member>;
  enforcer: Enforcer | null;
  /** Its agent's addresses, without those that say nothing about which node is sending. */
  addresses: string[];
  readonly allocations: SharedSet;
  changedAt: number;
}

/** Nodes are known by their allocations, so one without any goes by the start of its ID. */
export function nameOf({ id, members: [member] }: Host): string {
  return member?.record.node.name ?? id.slice(0, 8);
}

/** Whether the node's kernel has rules, even if its agent is silent. */
export function hasRules({ enforcer }: Host): boolean {
  return enforcer !== null && enforcer.state !== "off";
}

/** Its addresses, or those of one scope. One that is in conflict grants nothing, so it is left out. */
export function ipsOf({ addresses }: Allocation, scope?: "node" | "cluster"): string[] {
  return addresses.filter((each) => !each.conflict && each.scope === (scope ?? each.scope)).map(({ ip }) => ip);
}

export function isMasqueraded({ addresses }: Allocation): boolean {
  return addresses.some(({ scope, conflict }) => scope === "node" && !conflict);
}

/** Whether it is a peer in this list that other nodes see as its node. Such a peer makes receivers admit the node. */
export function isMasqueradedPeer(member: Member, list: PeerList): boolean {
  return member.obstacle === null && member.identity.peerOf.has(list) && isMasqueraded(member.record);
}

/** The facts about an allocation in which its node has a say. */
export function factsOf(
  record: Allocation,
  host: Host,
): Pick<Member, "obstacle" | "endpoints" | "undisputedEndpoints"> {
  const own = record.addresses.filter(({ scope }) => scope === "cluster").map(({ ip }) => ip);
  const undisputed = ipsOf(record, "cluster");
  const endpoints = endpointsOf(record, host, own);
  return {
    obstacle: obstacleOf(record, host),
    endpoints,
    undisputedEndpoints: undisputed.length === own.length ? endpoints : endpointsOf(record, host, undisputed),
  };
}

function obstacleOf({ id, node, addressStatus, addresses }: Allocation, { enforcer }: Host): string | null {
  if (addressStatus === "host") return "it uses its node's own network";
  if (enforcer === null || enforcer.state === "off") return `node ${node.name} has no agent that enforces`;
  if (enforcer.allocations?.includes(id) === false) {
    return `it started after the agent of node ${node.name} had stopped reporting`;
  }
  const unseen = addressStatus === "unobserved" && addresses.length === 0;
  return enforcer.unenforced.find((each) => each.id === id)?.reason ?? (unseen ? "no source sees its network" : null);
}

/** By default Nomad maps a port on all of a node's addresses, unless another allocation has that number on one. */
export function declaredPorts({ ports, node }: Allocation, host: Host): DeclaredPort[] {
  return ports.map(({ label, port, hostPort, hostIp }) => {
    const declared = hostIp ?? node.address;
    const isTaken = (ip: string): boolean =>
      [...host.members].some(({ record }) =>
        record.ports.some((its) => its.hostPort === hostPort && its.hostIp === ip),
      );
    const others = host.addresses.filter((ip) => ip !== declared && !isTaken(ip));
    return { label: isLabel(label) ? label : "", port, hostPort, hostIps: declared ? [declared, ...others] : others };
  });
}

function endpointsOf(record: Allocation, host: Host, addresses: string[]): string | null {
  if (!hasRules(host) || record.addressStatus === "host") return null;
  if (addresses.length === 0 && record.ports.length === 0 && !isMasqueraded(record)) return null;
  return writeEndpoints({ node: host.tag, addresses, ports: declaredPorts(record, host) });
}
