import { mayHavePort, type PackedRecord, unpackRecord } from "../model/packed-record.ts";
import type { Allocation } from "../model/record.ts";
import type { ListSpec } from "../policy/compile.ts";
import type { Policy } from "../policy/policy.ts";
import type { Chain, Direction } from "../protocol/chain.ts";
import type { Workload } from "../protocol/policy-selector.ts";
import type { SharedSet } from "./shared-set.ts";
import type { EnforcerRow, ListedNode } from "./tables.ts";

// What the policy index is made of. Each `…At` is the feed's index at which something last changed.
//
//   Host ◄── Member ──► Identity ──► Class (one for each direction) ──► PeerList ──► Identity …

/** What an allocation's node has a say in. */
export type Facts = Pick<Member, "obstacle" | "onHost" | "behindNode" | "endpoints" | "undisputedEndpoints">;

/** One live allocation. */
export class Member {
  /** The feed's own copy of its record. */
  packed: PackedRecord;
  readonly identity: Identity;
  readonly host: Host;
  /** Why no rules govern it, for which it is also allowed nothing as a peer. Null if they can. */
  obstacle: string | null = null;
  /** Whether some task of it is on the host's network. */
  onHost = false;
  /** Whether other nodes may see it as its node. */
  behindNode = false;
  /** Its `Endpoints`, as they are in the sets; null if other nodes cannot reach it. */
  endpoints: string | null = null;
  /** The same without any address in conflict. A guard must cover such an address, but no rule may allow it. */
  undisputedEndpoints: string | null = null;
  changedAt = 0;
  /** When it took this identity in place of another; 0 if it never had another. */
  readonly movedAt: number;

  constructor(packed: PackedRecord, identity: Identity, host: Host, movedAt: number) {
    this.packed = packed;
    this.identity = identity;
    this.host = host;
    this.movedAt = movedAt;
  }

  /** It is unpacked at each reading. */
  get record(): Allocation {
    return unpackRecord(this.packed);
  }

  setFacts(facts: Facts, index: number): void {
    Object.assign(this, facts);
    this.changedAt = index;
  }
}

export const EARLIER_KEPT = 8;

/** All allocations that no selector can tell apart. Selectors are held against these, of which there are far fewer. */
export interface Identity extends Workload {
  readonly key: string;
  /** Its name in the sets. */
  readonly id: string;
  readonly members: Set<Member>;
  /** How many of them have an obstacle. */
  ungoverned: number;
  policies: Policy[];
  /** What `policies` was before its last few changes, the oldest first, each with the index that ended it. */
  earlier: { policies: Policy[]; until: number }[];
  readonly classes: Record<Direction, Class | null>;
  readonly peerOf: Set<PeerList>;
  /** What its members have in their nodes' `roles`, without an obstacle and with one. */
  roleTexts: { governed: string; ungoverned: string };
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
export interface PeerList extends Readonly<ListSpec> {
  /** How many rules have it. */
  uses: number;
  readonly identities: Set<Identity>;
  readonly classes: Set<Class>;
  /** Its `sources` in ingress, and its `destinations` in egress. */
  readonly set: SharedSet;
}

/** A node that Nomad lists, or that has allocations or an agent. */
export interface Host {
  readonly id: string;
  readonly tag: string;
  readonly members: Set<Member>;
  /** Of all its members. Looking here is far quicker than looking at each of them. */
  readonly hostPorts: number[];
  listed: ListedNode | null;
  enforcer: EnforcerRow | null;
  /** Its agent's addresses, without those that say nothing about which node is sending. */
  addresses: string[];
  readonly allocations: SharedSet;
  readonly roles: SharedSet;
  changedAt: number;
}

export function nameOf({ id, listed, members: [member] }: Host): string {
  return listed?.name ?? member?.record.node.name ?? id.slice(0, 8);
}

/** Those that have this number as a port on the node, at whichever of its addresses. */
export function membersWithPort({ members, hostPorts }: Host, hostPort: number): Member[] {
  if (!hostPorts.includes(hostPort)) return [];
  return [...members].filter(
    (each) => mayHavePort(each.packed, hostPort) && each.record.ports.some((port) => port.hostPort === hostPort),
  );
}

/** Whether the node's kernel has rules, even if its agent is silent. */
export function hasRules({ enforcer }: Host): boolean {
  return enforcer !== null && enforcer.state !== "off";
}

/** Its addresses, or those of one scope. One that is in conflict grants nothing, so it is left out. */
export function ipsOf({ addresses }: Allocation, scope?: "node" | "cluster"): string[] {
  return addresses.filter((each) => !each.conflict && each.scope === (scope ?? each.scope)).map(({ ip }) => ip);
}

/** Whether it counts as one of a list's peers. What no rules govern is allowed nothing, but it can be denied. */
export function isPeerIn(
  { obstacle, identity }: Pick<Member, "obstacle"> & { identity: Pick<Identity, "peerOf"> },
  list: PeerList,
): boolean {
  return identity.peerOf.has(list) && (list.purpose === "deny" || (list.purpose !== "mapped" && obstacle === null));
}

/** Whether it makes the receivers that have this list leave its node's senders to the guard there. */
export function isGuardedPeer(member: Member, list: PeerList): boolean {
  return list.direction === "ingress" && isPeerIn(member, list) && member.behindNode && hasRules(member.host);
}
