import { isDeepStrictEqual } from "node:util";
import { type Allocation, compareText } from "../model/record.ts";
import type { Direction } from "../protocol/node-rules.ts";
import { selects } from "../protocol/policy-selector.ts";
import { MultiMap } from "../util/multimap.ts";
import { Enforcers } from "./enforcers.ts";
import { DIRECTIONS, type Policy, policyKey, type Selector } from "./policy.ts";
import { type Enforcer, receiverOf } from "./rows.ts";
import { type Member, recordKeys, Selected, selectorKeys } from "./selected.ts";

/**
 * The allocations, policies and enforcers, filed by selector. Each change notes the nodes whose rules it may alter, at
 * a cost that follows the number of those nodes, whatever the size of the cluster.
 */
export class Cluster {
  readonly enforcers = new Enforcers();
  /** Gives a short name to a text. Two texts with one name would share rights, so it must be a cryptographic hash. */
  readonly digest: (text: string) => string;
  readonly #policies = new Map<string, Policy>();
  readonly #members = new Map<string, Member>();
  readonly #membersByKey = new MultiMap<Member>();
  readonly #membersByNode = new MultiMap<Member>();
  readonly #selected = new Map<string, Selected>();
  readonly #selectedByKey = new MultiMap<Selected>();
  readonly #ids = new WeakMap<Selector, string>();
  #concerned = new Set<string>();
  /** The nodes of whole selectors that are concerned too. A mass change names each many times, so they are read once. */
  readonly #concernedLists = new Set<ReadonlyMap<string, number>>();

  constructor(digest: (text: string) => string, records: Iterable<Allocation> = []) {
    this.digest = digest;
    // With no policy and no enforcer yet, a record concerns only its own node.
    for (const record of records) {
      const member = { record, matches: [] };
      this.#members.set(record.id, member);
      this.#file(member, "add");
      this.#concerned.add(record.node.id);
    }
  }

  get policies(): Iterable<Policy> {
    return this.#policies.values();
  }

  get nodeIds(): Iterable<string> {
    return this.#membersByNode.keys();
  }

  /** The ID of each live job or parent job that passes the test, with a namespace that has it. */
  jobs(test: (record: Allocation) => boolean): Map<string, string> {
    const jobs = new Map<string, string>();
    for (const key of this.#membersByKey.keys()) {
      for (const { record } of key.startsWith("job:") ? this.#membersByKey.get(key) : []) {
        if (!test(record)) continue;
        jobs.set(record.parentJob ?? record.job, record.namespace);
        break;
      }
    }
    return jobs;
  }

  member(id: string): Member | undefined {
    return this.#members.get(id);
  }

  onNode(nodeId: string): Member[] {
    return [...this.#membersByNode.get(nodeId)];
  }

  /** Nodes are known by their allocations, so one without any goes by the start of its ID. */
  nodeName(nodeId: string): string {
    const [member] = this.#membersByNode.get(nodeId);
    return member?.record.node.name ?? nodeId.slice(0, 8);
  }

  /** What a selector matches. Any selector may be given; those of the policies are kept ready. */
  selected(selector: Selector): Selected {
    const id = this.#ids.get(selector) ?? this.digest(JSON.stringify(selector));
    this.#ids.set(selector, id);
    let selected = this.#selected.get(id);
    if (selected !== undefined) return selected;
    selected = new Selected(id, selector);
    for (const key of selectorKeys(selector)) {
      for (const member of this.#membersByKey.get(key)) {
        if (!selected.members.has(member) && selects(selector, member.record)) selected.add(member);
      }
    }
    return selected;
  }

  /** The policies that select an allocation, by name. */
  governing(id: string): Policy[] {
    const policies = this.member(id)?.matches.flatMap(({ usedBy }) => [...usedBy.select]) ?? [];
    return policies.sort((a, b) => compareText(a.name, b.name));
  }

  /** The nodes whose rules may have changed since the last call. */
  takeConcerned(): Set<string> {
    const concerned = this.#concerned;
    for (const nodes of this.#concernedLists) for (const nodeId of nodes.keys()) concerned.add(nodeId);
    this.#concerned = new Set();
    this.#concernedLists.clear();
    return concerned;
  }

  setRecord(id: string, record: Allocation | null): void {
    const old = this.#members.get(id);
    if (old !== undefined && record !== null && isDeepStrictEqual(relevant(old.record), relevant(record))) {
      old.record = record;
      return;
    }
    if (old !== undefined) {
      this.#touchWithNeighbours(old);
      this.#file(old, "delete");
      this.#members.delete(id);
    }
    if (record === null) return;
    const candidates = new Set(recordKeys(record).flatMap((key) => [...this.#selectedByKey.get(key)]));
    const member = { record, matches: [...candidates].filter(({ selector }) => selects(selector, record)) };
    this.#members.set(id, member);
    this.#file(member, "add");
    this.#touchWithNeighbours(member);
  }

  setPolicy(key: string, policy: Policy | null): void {
    const old = this.#policies.get(key);
    if (isDeepStrictEqual(old ?? null, policy)) return;
    // The new version comes first, so that the selectors which both versions use are not matched again.
    if (policy !== null) {
      this.#policies.set(policyKey(policy), policy);
      for (const [use, selector] of usesOf(policy)) this.#keep(selector).usedBy[use].add(policy);
      this.#touchPolicy(policy);
    } else this.#policies.delete(key);
    if (old === undefined) return;
    this.#touchPolicy(old);
    for (const [use, selected] of usesOf(old).map(([use, selector]) => [use, this.selected(selector)] as const)) {
      selected.usedBy[use].delete(old);
      if (!selected.used) this.#release(selected);
    }
  }

  setEnforcer(nodeId: string, row: Enforcer | null): void {
    const old = this.enforcers.get(nodeId) ?? null;
    const standing = (each: Enforcer | null): unknown => each && [each.state, each.addresses, each.unenforced];
    if (!isDeepStrictEqual(standing(old), standing(row))) {
      const addresses = [...(old?.addresses ?? []), ...(row?.addresses ?? [])];
      for (const id of new Set([nodeId, ...addresses.flatMap((ip) => this.enforcers.claimantsOf(ip))])) {
        for (const member of this.#membersByNode.get(id)) this.#touch(member);
      }
    }
    const kept = new Set(row?.guards.filter((key) => this.enforcers.hasGuard(nodeId, key)));
    for (const key of [...(old?.guards ?? []), ...(row?.guards ?? [])]) {
      const receiver = kept.has(key) ? undefined : this.member(receiverOf(key));
      if (receiver !== undefined) this.#concerned.add(receiver.record.node.id);
    }
    this.#concerned.add(nodeId);
    this.enforcers.set(nodeId, row);
  }

  #file(member: Member, action: "add" | "delete"): void {
    for (const key of recordKeys(member.record)) this.#membersByKey[action](key, member);
    this.#membersByNode[action](member.record.node.id, member);
    for (const selected of member.matches) selected[action](member);
  }

  #keep(selector: Selector): Selected {
    const selected = this.selected(selector);
    if (this.#selected.has(selected.id)) return selected;
    this.#selected.set(selected.id, selected);
    for (const key of selectorKeys(selector)) this.#selectedByKey.add(key, selected);
    for (const member of selected.members) member.matches = member.matches.concat(selected);
    return selected;
  }

  #release(selected: Selected): void {
    this.#selected.delete(selected.id);
    for (const key of selectorKeys(selected.selector)) this.#selectedByKey.delete(key, selected);
    for (const member of selected.members) member.matches = member.matches.filter((each) => each !== selected);
  }

  /** Where a mapped port answers depends on whether a neighbour has the same number on another of the node's addresses. */
  #touchWithNeighbours(member: Member): void {
    this.#touch(member);
    const { ports, node } = member.record;
    if (ports.length === 0) return;
    for (const neighbour of this.#membersByNode.get(node.id)) {
      const shares = neighbour.record.ports.some((its) => ports.some(({ hostPort }) => hostPort === its.hostPort));
      if (shares) this.#touchGuards(neighbour);
    }
  }

  /** A change to an allocation concerns its own node, the nodes that have it as a peer, and those that guard it. */
  #touch(member: Member): void {
    this.#concerned.add(member.record.node.id);
    for (const selected of member.matches) {
      selected.changed(member);
      for (const direction of DIRECTIONS) {
        for (const { select } of selected.usedBy[direction]) this.#concernedLists.add(this.selected(select).nodes);
      }
    }
    this.#touchGuards(member);
  }

  #touchGuards({ record, matches }: Member): void {
    for (const nodeId of this.enforcers.guardsOf(record.id)) this.#concerned.add(nodeId);
    for (const { usedBy } of matches) {
      for (const policy of usedBy.select) {
        for (const rule of policy.ingress ?? []) {
          for (const peer of rule.selectors) this.#concernedLists.add(this.selected(peer).masqueradingNodes);
        }
      }
    }
  }

  /** The nodes of its peers are concerned too, since they hold back a newcomer that reuses a peer's address. */
  #touchPolicy(policy: Policy): void {
    for (const [, selector] of usesOf(policy)) this.#concernedLists.add(this.selected(selector).nodes);
    for (const member of this.selected(policy.select).members) this.#touchGuards(member);
  }
}

function usesOf(policy: Policy): (readonly ["select" | Direction, Selector])[] {
  const peers = DIRECTIONS.flatMap((direction) =>
    (policy[direction] ?? []).flatMap(({ selectors }) => selectors.map((selector) => [direction, selector] as const)),
  );
  return [["select", policy.select], ...peers];
}

/** The part of a record that can change, and on which rules depend. Health and services are not in it. */
function relevant({ parentJob, meta, node, addressStatus, addresses, ports }: Allocation): unknown {
  return [
    parentJob,
    meta,
    node,
    addressStatus,
    ports,
    addresses.map(({ ip, scope, conflict }) => [ip, scope, conflict]),
  ];
}
