import { mayHavePort } from "../model/packed-record.ts";
import { digest } from "../policy/compile.ts";
import { SET_KEYS } from "../protocol/sets.ts";
import { MultiMap } from "../util/multimap.ts";
import type { Host, Member } from "./member.ts";
import { declaredPorts, isLeftToNode } from "./member-facts.ts";
import { allocationText, nodeTexts, roleText } from "./set-texts.ts";
import { SharedSet } from "./shared-set.ts";
import type { EnforcerRow } from "./tables.ts";

/** 48 bits: among ten thousand nodes, two share a tag in one cluster of five million. */
const TAG_LENGTH = 8;
/** A policy that changes more of a node's roles than this has likely changed them all. */
const MAX_ROLE_EDITS = 32;

/** The nodes, by ID and by address. */
export class Hosts {
  readonly set = new SharedSet(SET_KEYS.nodes, () => [...this.all].flatMap(nodeTexts));
  readonly #byId = new Map<string, Host>();
  readonly #byTag = new Map<string, Host>();
  readonly #claimants = new MultiMap<Host>();
  readonly #deniedBy = new MultiMap<Host>();

  get all(): Iterable<Host> {
    return this.#byId.values();
  }

  get size(): number {
    return this.#byId.size;
  }

  get(nodeId: string): Host | undefined {
    return this.#byId.get(nodeId);
  }

  tagged(tag: string): Host | undefined {
    return this.#byTag.get(tag);
  }

  /**
   * The nodes that have this address. A silent node gives way to one that reports, which has usually replaced it. With
   * more than one, the address says nothing about which of them is sending.
   */
  at(ip: string): Host[] {
    const inState = (state: EnforcerRow["state"]): Host[] =>
      [...this.#claimants.get(ip)].filter(({ enforcer }) => enforcer?.state === state);
    const enforcing = inState("enforcing");
    return enforcing.length > 0 ? enforcing : inState("silent");
  }

  /** The one node that has this address, by its agent's word or else by Nomad's. */
  withAddress(ip: string): Host | undefined {
    const reporting = this.at(ip);
    const [host, rival] =
      reporting.length > 0 ? reporting : [...this.all].filter(({ listed }) => listed?.address === ip);
    return rival === undefined ? host : undefined;
  }

  /** The nodes whose address this class has denied. */
  deniedBy(classId: string): Iterable<Host> {
    return this.#deniedBy.get(classId);
  }

  /** The allocation that a port of a node leads to, and the port on which it listens. `host` is for loopback. */
  mappedAt(ip: string, hostPort: number | null, host?: Host): { member: Member; port: number } | undefined {
    const members = (host ? [host] : this.at(ip)).flatMap(({ members }) => [...members]);
    return mappedAmong(members, ip, hostPort);
  }

  ensure(id: string): Host {
    const known = this.#byId.get(id);
    if (known !== undefined) return known;
    const members = new Set<Member>();
    const host: Host = {
      id,
      tag: `@${digest(id).slice(0, TAG_LENGTH)}`,
      members,
      hostPorts: [],
      listed: null,
      enforcer: null,
      addresses: [],
      allocations: new SharedSet(SET_KEYS.allocations, () => Array.from(members, allocationText), { ofOneNode: true }),
      roles: new SharedSet(SET_KEYS.roles, () => Array.from(members, (each) => roleText(each)), {
        ofOneNode: true,
        maxEdits: MAX_ROLE_EDITS,
      }),
      changedAt: 0,
    };
    this.#byId.set(id, host);
    this.#byTag.set(host.tag, host);
    return host;
  }

  forgetIfEmpty(host: Host): void {
    if (host.members.size > 0 || host.enforcer !== null || host.listed !== null) return;
    this.#byId.delete(host.id);
    this.#byTag.delete(host.tag);
  }

  /** The other nodes whose `addresses` may change if this one's row does. */
  rivalsOf(host: Host, row: EnforcerRow | null): Set<Host> {
    const addresses = [...(host.enforcer?.addresses ?? []), ...(row?.addresses ?? [])];
    return new Set(addresses.flatMap((ip) => [...this.#claimants.get(ip)]).filter((each) => each !== host));
  }

  setEnforcer(host: Host, row: EnforcerRow | null): void {
    this.#file(host, "delete");
    host.enforcer = row;
    this.#file(host, "add");
  }

  /** What `host.addresses` should be. */
  ownAddresses(host: Host): string[] {
    const isOwn = (ip: string): boolean => this.at(ip).length === 1 && this.at(ip)[0] === host;
    return host.enforcer?.addresses.filter(isOwn) ?? [];
  }

  #file(host: Host, action: "add" | "delete"): void {
    for (const ip of host.enforcer?.addresses ?? []) this.#claimants[action](ip, host);
    for (const classId of host.enforcer?.deniedBy ?? []) this.#deniedBy[action](classId, host);
  }
}

/** As `Hosts.mappedAt`, among these allocations of the node that has the address. */
export function mappedAmong(
  members: Member[],
  ip: string,
  hostPort: number | null,
): { member: Member; port: number } | undefined {
  let elsewhere: { member: Member; port: number } | undefined;
  for (const member of members) {
    const mayHaveIt = member.onHost || (hostPort !== null && mayHavePort(member.packed, hostPort));
    for (const port of mayHaveIt ? declaredPorts(member.record, member.host) : []) {
      if (port.hostPort !== hostPort || port.hostIps.length === 0 || isLeftToNode(port, ip)) continue;
      if (port.hostIps[0] === ip) return { member, port: port.port };
      elsewhere ??= { member, port: port.port };
    }
  }
  return elsewhere;
}
