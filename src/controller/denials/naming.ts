import { canonicalIp, isLoopback, workloadIp } from "../../model/ip.ts";
import { groupName, type Named, type NamedDenial, named, type Party } from "../../policy/answers.ts";
import type { Policy } from "../../policy/policy.ts";
import type { Denial, EnforcementReport } from "../../protocol/enforcement-report.ts";
import type { Workload } from "../../protocol/policy-selector.ts";
import { type Holders, holdersOf, type Tenure } from "../../util/tenure.ts";
import { mappedAmong } from "../hosts.ts";
import { EARLIER_KEPT, type Host, ipsOf, type Member, nameOf } from "../member.ts";
import { strangerAt } from "../parties.ts";
import type { PolicyIndex } from "../policy-index.ts";

// Finds who had each end of a denial when its packets came. The agent knows that of its own node, and we of the others.

/** The packets that one counter has gained. The times are on our clock. */
export interface Gain extends Omit<Denial, "since" | "lastSeen" | "before"> {
  counter: string;
  sinceMs: number | undefined;
  lastMs: number;
}

/** An allocation, which may have ended. The feed may have missed it, and then only its agent has told of it. */
export interface Holder {
  allocation: Named;
  member: Member | undefined;
  /** The port on which it listens, if another was dialled. */
  port?: number | undefined;
}

export interface Sighted {
  gain: Gain;
  denial: Omit<NamedDenial, "id" | "cause" | "policies">;
  subject: Holder;
  peer: Holder | undefined;
  /** The policies that may have governed the subject then. Empty if we cannot know. */
  governing: Policy[][];
}

export class Naming {
  readonly #index: PolicyIndex;
  readonly #host: Host | undefined;
  readonly #told: Map<string, Omit<Named, "name">>;
  /** The node's live allocations by their node-scoped addresses, which mean something else on every other node. */
  readonly #local = new Map<string, Member>();
  /** The policies of the groups whose allocations the feed has missed. */
  readonly #ofMissed = new Map<string, Policy[]>();

  constructor(index: PolicyIndex, nodeId: string, batch: EnforcementReport["batch"]) {
    this.#index = index;
    this.#host = index.hosts.get(nodeId);
    this.#told = new Map(batch?.allocations.map((each) => [each.id, each]));
    for (const member of this.#host?.members ?? []) {
      for (const ip of ipsOf(member.record, "node")) this.#local.set(ip, member);
    }
  }

  /** None if we do not know whose rules denied it. Two if the peer's address has changed hands among its packets. */
  name(gain: Gain): Sighted[] {
    const { direction, mode, protocol, packets, lastMs } = gain;
    const ip = canonicalIp(gain.peer);
    const subject =
      "ip" in gain.subject ? this.#at(gain.subject.ip, gain, true).last.at(-1) : this.#withId(gain.subject.allocation);
    if (ip === null || subject === undefined) return [];
    const withIds = (ids: string[]): Holder[] => ids.flatMap((id) => this.#withId(id) ?? []);
    const { last, all } = gain.holders
      ? { last: withIds(gain.holders.last), all: withIds(gain.holders.all) }
      : this.#at(ip, gain, direction === "egress");
    const isBeforeUs = this.#isBeforeUs(gain);
    const governing = isBeforeUs ? [] : this.#governing(subject, gain);

    const sighted = (holders: Holder[], isSure: boolean, packets: number): Sighted => {
      const peer = isSure && holders.length === 1 ? holders[0] : undefined;
      const other = peer ? this.#party(peer, ip) : this.#stranger(ip, holders);
      if (this.#isNodeScoped(ip, gain, holders)) other.scope = "node";
      const own = this.#party(subject, null);
      const [from, to, receiver] = direction === "ingress" ? [other, own, subject] : [own, other, peer];
      const port = receiver?.port ?? gain.port;
      const label = receiver?.member?.record.ports.find((each) => each.port === port)?.label ?? null;
      const lastSeen = new Date(lastMs).toISOString();
      const denial = { direction, mode, from, to, protocol, port, label, packets, lastSeen };
      return { gain, denial, subject, peer, governing };
    };
    const isSure = gain.holders !== undefined || !isBeforeUs;
    if (all.length === last.length || packets === 1) return [sighted(last, isSure, packets)];
    return [sighted(all, false, packets - 1), sighted(last, isSure, 1)];
  }

  /** The agent may have waited for us with it, and anything may have changed meanwhile. */
  #isBeforeUs({ indexes, lastMs }: Gain): boolean {
    const { firstIndex, sinceMs } = this.#index.past;
    return indexes !== undefined && indexes[1] < firstIndex && lastMs < sinceMs;
  }

  #governing({ allocation, member }: Holder, { indexes }: Gain): Policy[][] {
    if (member === undefined) {
      const policies =
        this.#ofMissed.get(groupName(allocation)) ?? this.#index.policies.governing(workloadOf(allocation));
      this.#ofMissed.set(groupName(allocation), policies);
      return [policies];
    }
    const { policies, earlier } = member.identity;
    if (indexes === undefined) return [policies];
    const versions = [...earlier, { policies, until: Number.POSITIVE_INFINITY }];
    // An agent that has just started does not know which rules were in force before it.
    const [first = 0, last = 0] = indexes.map((index) => versions.findIndex(({ until }) => index < until));
    if (first === 0 && earlier.length === EARLIER_KEPT) return last === 0 ? [] : [versions[last]?.policies ?? []];
    return versions.slice(first, indexes[1] === 0 ? undefined : last + 1).map((each) => each.policies);
  }

  #withId(id: string): Holder | undefined {
    const member = this.#index.member(id) ?? this.#index.past.ended(id).at(-1)?.holder;
    if (member !== undefined) return { allocation: named(member.record), member };
    const told = this.#told.get(id);
    return told && { allocation: { ...told, name: `${told.job}.${told.group}` }, member };
  }

  /** A receiver may also have been dialled at a port of its node. */
  #at(ip: string, { port, sinceMs, lastMs }: Gain, isReceiver: boolean): Holders<Holder> {
    const { past, hosts } = this.#index;
    const live = this.#local.get(ip) ?? this.#index.holderOf(ip);
    const hasAddress = ({ holder: { record } }: Tenure<Member>): boolean =>
      ipsOf(record, record.node.id === this.#host?.id ? undefined : "cluster").includes(ip);
    const tenures = [...past.ended(ip).filter(hasAddress), ...(live ? [past.tenureOf(live)] : [])];
    const holders = new Map<string, Holder>();
    const holding = (tenure: Tenure<Member>, port?: number): Tenure<Holder> => {
      const { record } = tenure.holder;
      const holder = holders.get(record.id) ?? { allocation: named(record), member: tenure.holder, port };
      holders.set(record.id, holder);
      return { ...tenure, holder };
    };
    const found = tenures.map((each) => holding(each));
    if (found.length === 0 && isReceiver && port !== null) {
      const own = isLoopback(ip) ? this.#host : undefined;
      const nodeIds = (own ? [own] : hosts.at(ip)).map(({ id }) => id);
      for (const tenure of past.ended(port)) {
        const mapped = nodeIds.includes(tenure.holder.record.node.id) && mappedAmong([tenure.holder], ip, port);
        if (mapped) found.push(holding(tenure, mapped.port));
      }
      const mapped = hosts.mappedAt(ip, port, own);
      if (mapped) found.push(holding(past.tenureOf(mapped.member), mapped.port));
    }
    return holdersOf(found, sinceMs, lastMs);
  }

  #party({ allocation, member }: Holder, ip: string | null): Party {
    return { ip, allocation, node: member?.record.node.name ?? (this.#host ? nameOf(this.#host) : null) };
  }

  #stranger(ip: string, holders: Holder[]): Party {
    if (holders.length > 0) return { ip, allocation: null, node: null, among: holders.map((each) => each.allocation) };
    const host = this.#host;
    const isOwn = host !== undefined && (isLoopback(ip) || host.enforcer?.hostNetwork?.bridgeAddresses?.includes(ip));
    return isOwn ? { ip, allocation: null, node: nameOf(host) } : strangerAt(this.#index.hosts, ip);
  }

  #isNodeScoped(ip: string, { nodeScoped }: Gain, holders: Holder[]): boolean {
    const scopes = holders.flatMap(
      ({ member }) => member?.record.addresses.find((each) => each.ip === ip)?.scope ?? [],
    );
    if (scopes.length > 0) return scopes.includes("node");
    if (nodeScoped || isLoopback(ip) || (ip.includes(":") && workloadIp(ip) === null)) return true;
    // A range that `--node-scoped` names need not be on a bridge that the agent knows.
    const subnet = (each: string): string => each.replace(/[^.:]*$/, "");
    return [...this.#local.keys()].some((each) => subnet(each) === subnet(ip));
  }
}

/** For one that the feed does not have, whose meta we therefore lack. */
export function workloadOf({ namespace, job, parentJob, group }: Named): Workload {
  return { namespace, job, parentJob, group, meta: {} };
}
