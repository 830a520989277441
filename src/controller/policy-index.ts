import { isDeepStrictEqual } from "node:util";
import { isWholeForPolicy } from "../model/over-limit.ts";
import { idOf, type PackedRecord, unpackRecord } from "../model/packed-record.ts";
import type { Allocation } from "../model/record.ts";
import { type Policy, policyKey, type StoredPolicy } from "../policy/policy.ts";
import { DIRECTIONS } from "../protocol/chain.ts";
import type { ReleaseRow } from "../protocol/set-schemas.ts";
import { sameJson } from "../util/same-json.ts";
import { Changes, type Concerned, governedBy } from "./changes.ts";
import { Classifier, type Step } from "./classifier.ts";
import { Hosts } from "./hosts.ts";
import {
  type Class,
  type Host,
  hasRules,
  ipsOf,
  isGuardedPeer,
  isPeerIn,
  Member,
  membersWithPort,
  type PeerList,
} from "./member.ts";
import { factsOf, frontedPort } from "./member-facts.ts";
import { Past } from "./past.ts";
import { PolicySet } from "./policy-set.ts";
import { Releases } from "./releases.ts";
import { allocationText, nodeTexts, peerTexts, roleText } from "./set-texts.ts";
import type { SharedSet, Steps } from "./shared-set.ts";
import type { EnforcerRow, ListedNode } from "./tables.ts";

/** What has changed at one index of the feed. Null is something that is gone. */
export interface IndexUpdate {
  index: number;
  policies?: Iterable<[key: string, row: StoredPolicy | null]>;
  namespaces?: Iterable<[name: string, meta: Record<string, string> | null]>;
  nodes?: Iterable<[nodeId: string, row: ListedNode | null]>;
  enforcers?: Iterable<[nodeId: string, row: EnforcerRow | null]>;
  releases?: Iterable<[key: string, row: ReleaseRow | null]>;
  records?: Iterable<[id: string, record: PackedRecord | null]>;
}

/**
 * The allocations, policies and nodes at one index, and the sets that are made from them. Every change to an allocation
 * takes its texts out of the sets, changes it, and puts its texts back. What cancels out concerns nobody.
 */
export class PolicyIndex {
  readonly hosts = new Hosts();
  readonly classifier = new Classifier(this.hosts);
  readonly policies = new PolicySet(this.classifier, this.hosts);
  readonly past = new Past();
  readonly releases = new Releases(this.hosts);
  /** The feed's index; 0 until the first update. */
  index = 0;
  /** When an allocation that still runs may last have left a class. */
  reclassifiedAt = 0;
  readonly #members = new Map<string, Member>();
  readonly #byClusterIp = new Map<string, Member>();
  /** New allocations in a namespace whose meta we need and lack. Their nodes keep them closed, as any newcomer. */
  readonly #unplaced = new Map<string, PackedRecord>();

  member(id: string): Member | undefined {
    return this.#members.get(id);
  }

  /** The allocation that has this cluster-scoped address, unless it is in conflict. */
  holderOf(ip: string): Member | undefined {
    return this.#byClusterIp.get(ip);
  }

  /** The sets that a node's agent holds. Each but the node's `allocations` and `roles` is shared with other nodes. */
  planOf(host: Host): { sets: SharedSet[]; leastMaxStaleMs: number } {
    const policies = new Set<Policy>();
    const governing = new Set<Class>();
    for (const { identity } of host.members) {
      for (const policy of identity.policies) policies.add(policy);
      for (const kind of Object.values(identity.classes)) if (kind !== null) governing.add(kind);
    }
    const sets = new Set([host.allocations, host.roles, this.policies.governed, this.hosts.set, this.releases.set]);
    for (const policy of policies) sets.add(this.policies.setOf(policyKey(policy)));
    for (const kind of governing) {
      sets.add(kind.sets.chain);
      for (const { set } of kind.lists) sets.add(set);
    }
    for (const kind of this.guardedBy(host)) {
      sets.add(kind.sets.chain).add(kind.sets.members);
      for (const policy of kind.policies) policies.add(policy);
    }
    let leastMaxStaleMs = Number.POSITIVE_INFINITY;
    for (const { maxStaleMs } of policies) leastMaxStaleMs = Math.min(leastMaxStaleMs, maxStaleMs ?? leastMaxStaleMs);
    return { sets: [...sets], leastMaxStaleMs };
  }

  /** The classes whose members a node knows: those that name it or a peer there, and those that have denied it. */
  guardedBy(host: Host): Set<Class> {
    const lists = new Set<PeerList>();
    for (const member of host.members) {
      for (const list of member.identity.peerOf) if (isPeerIn(member, list)) lists.add(list);
    }
    const denying = host.enforcer?.deniedBy?.flatMap((id) => this.classifier.classes.get(id) ?? []) ?? [];
    const classes = new Set([...denying, ...this.classifier.classesNaming(host)]);
    for (const list of lists) for (const kind of list.classes) classes.add(kind);
    return classes;
  }

  /** The sets that take long to list. */
  costlySets(): SharedSet[] {
    const { classes, lists } = this.classifier;
    return [
      ...[...this.hosts.all].filter(hasRules).flatMap(({ allocations, roles }) => [allocations, roles]),
      this.policies.governed,
      this.hosts.set,
      this.releases.set,
      ...[...classes.values()].flatMap(({ lists, sets }) => (lists.length > 0 ? sets.members : [])),
      ...[...lists.values()].flatMap(({ classes, set }) => (classes.size > 0 ? set : [])),
    ];
  }

  /** Gives the nodes whose rules have changed. Nothing may read the index until it has ended. */
  *apply({
    index,
    policies = [],
    namespaces = [],
    nodes = [],
    enforcers = [],
    releases = [],
    records = [],
  }: IndexUpdate): Steps<Concerned> {
    const step = { index, changes: new Changes() };
    if (yield* this.policies.setNamespaces([...namespaces], step)) this.reclassifiedAt = index;
    for (const [key, row] of policies) {
      if (yield* this.policies.set(key, row, step)) this.reclassifiedAt = index;
      yield;
    }
    yield* this.classifier.reclassify(step);
    // A change to a node has all of its allocations worked out again, so the nodes come first.
    for (const [nodeId, listed] of nodes) yield this.#setNode(nodeId, { listed }, step);
    for (const [nodeId, enforcer] of enforcers) yield this.#setNode(nodeId, { enforcer }, step);
    for (const [id, record] of [...this.#unplaced]) yield* this.#place(id, record, step);
    for (const [id, record] of records) yield* this.#place(id, record, step);
    for (const [key, row] of releases) yield this.releases.setRow(key, row, step);
    const concerned = yield* step.changes.commit(this.hosts);
    if (this.#loading) [this.reclassifiedAt, this.past.firstIndex] = [index, index];
    this.index = index;
    return concerned;
  }

  /** Before the first index no agent holds a set of ours, so there is nothing to tell as edits. */
  get #loading(): boolean {
    return this.index === 0;
  }

  *#place(id: string, packed: PackedRecord | null, step: Step): Steps {
    const published = packed && unpackRecord(packed);
    // A record that was cut could miss a selector. Its node reads the whole job, and keeps it closed as any newcomer.
    const record = published !== null && isWholeForPolicy(published) ? published : null;
    this.#unplaced.delete(id);
    if (packed !== null && record !== null && !this.#members.has(id)) {
      if (!this.policies.canPlace(record.namespace)) return void this.#unplaced.set(id, packed);
      yield* this.policies.inhabit(record.namespace, step);
    }
    yield this.#setRecord(id, record && packed, step);
  }

  #setNode(nodeId: string, change: Partial<Pick<Host, "enforcer" | "listed">>, step: Step): void {
    const host = this.hosts.ensure(nodeId);
    const { enforcer = host.enforcer, listed = host.listed } = change;
    const before = new Map([host, ...this.hosts.rivalsOf(host, enforcer)].map((each) => [each, nodeTexts(each)]));
    const nodes = step.changes.touch(this.hosts.set, () => ({ hosts: this.hosts.all }));
    // What its allocations add to the sets depends on whether it has rules, so then they are all taken out first.
    const switched = hasRules(host) === hasRules({ ...host, enforcer }) ? [] : [...host.members];
    for (const member of switched) this.#remove(member, step);
    if (switched.length > 0 || host.listed?.name !== listed?.name)
      step.changes.concern("guardsChanged", { hosts: [host] });
    if (!isDeepStrictEqual(host.enforcer?.hostNetwork, enforcer?.hostNetwork)) resendAllocations(host, step);
    this.hosts.setEnforcer(host, enforcer);
    host.listed = listed;
    for (const member of switched) this.#add(member.packed, member, step);
    for (const [each, texts] of before) {
      each.addresses = this.hosts.ownAddresses(each);
      if (!isDeepStrictEqual(texts, nodeTexts(each))) {
        for (const text of texts) nodes.edit(text, -1);
        for (const text of nodeTexts(each)) nodes.edit(text, 1);
        resendAllocations(each, step);
        each.changedAt = step.index;
      }
      for (const member of each.members) this.#refresh(member, step);
    }
    step.changes.concern("replanned", { hosts: [host] });
    this.hosts.forgetIfEmpty(host);
  }

  #setRecord(id: string, packed: PackedRecord | null, step: Step): void {
    const old = this.#members.get(id);
    const record = packed && unpackRecord(packed);
    if (old && packed && record && sameJson(relevant(old.record), relevant(record))) {
      old.packed = packed;
      return;
    }
    const hosts = [...new Set([old?.host, record && this.hosts.ensure(record.node.id)])].filter((each) => !!each);
    // Where a mapped port answers depends on whether a neighbour has the same number on another of the node's addresses.
    const hostPorts = [old?.record, record].flatMap((each) => each?.ports.map(({ hostPort }) => hostPort) ?? []);
    const neighbours = hosts
      .flatMap((host) => (host.addresses.length > 0 ? hostPorts.flatMap((port) => membersWithPort(host, port)) : []))
      .filter((each) => each !== old);
    for (const { host } of neighbours) resendAllocations(host, step);

    if (old !== undefined) this.releases.note(old, record, step.index);
    const wasSenderOf = old === undefined ? [] : this.#remove(old, step);
    const member = packed && this.#add(packed, old, step);
    if (!this.#loading) this.past.replace(old, member);
    for (const neighbour of neighbours) this.#refresh(neighbour, step);
    if (old === undefined) return;
    this.#noteLostGuards(old.host, wasSenderOf, step);
    if (member !== null && member.identity !== old.identity) this.reclassifiedAt = step.index;
    this.classifier.forgetIfEmpty(old.identity, step);
    this.hosts.forgetIfEmpty(old.host);
  }

  #remove(member: Member, step: Step): PeerList[] {
    const wasSenderOf = this.#count(member, -1, step);
    this.#members.delete(idOf(member.packed));
    member.identity.members.delete(member);
    const { host, record } = member;
    host.members.delete(member);
    for (const { hostPort } of record.ports) host.hostPorts.splice(host.hostPorts.indexOf(hostPort), 1);
    for (const ip of ipsOf(record, "cluster")) {
      if (this.#byClusterIp.get(ip) === member) this.#byClusterIp.delete(ip);
    }
    step.changes.concern("replanned", { hosts: [host] });
    return wasSenderOf;
  }

  #add(packed: PackedRecord, old: Member | undefined, step: Step): Member {
    const record = unpackRecord(packed);
    const host = this.hosts.ensure(record.node.id);
    const identity = this.classifier.identityOf(record, step);
    const moved = old !== undefined && old.identity !== identity;
    const member = new Member(packed, identity, host, moved || this.#loading ? step.index : (old?.movedAt ?? 0));
    member.setFacts(factsOf(record, host), step.index);
    this.#members.set(record.id, member);
    identity.members.add(member);
    host.members.add(member);
    for (const { hostPort } of record.ports) host.hostPorts.push(hostPort);
    for (const ip of ipsOf(record, "cluster")) this.#byClusterIp.set(ip, member);
    this.#count(member, 1, step);
    step.changes.concern("replanned", { hosts: [host] });
    return member;
  }

  /** Works out again what an allocation's node has a say in. */
  #refresh(member: Member, step: Step): void {
    const { record, host } = member;
    const now = factsOf(record, host);
    if (now.obstacle === member.obstacle && now.onHost === member.onHost && now.endpoints === member.endpoints) return;
    const wasSenderOf = this.#count(member, -1, step);
    member.setFacts(now, step.index);
    this.#count(member, 1, step);
    this.#noteLostGuards(host, wasSenderOf, step);
    step.changes.concern("replanned", { hosts: [host] });
  }

  /** Adds an allocation's texts to the sets, or takes them out. Gives the lists in which it alone brings its node's tag. */
  #count(member: Member, by: 1 | -1, step: Step): PeerList[] {
    const { identity, host, obstacle } = member;
    if (obstacle !== null) identity.ungoverned += by;
    if (this.#loading) return [];
    const { changes } = step;
    if (host.allocations.takesEdits) changes.touch(host.allocations, () => ({})).edit(allocationText(member), by);
    if (host.roles.takesEdits) changes.touch(host.roles, () => ({})).edit(roleText(member), by);
    for (const direction of DIRECTIONS) this.classifier.countMember(identity.classes[direction], member, by, step);
    return [...identity.peerOf].filter((list) => {
      const set = changes.touch(list.set, () => governedBy(list));
      for (const text of peerTexts(member, list)) set.edit(text, by);
      const isOnlySender = isGuardedPeer(member, list) && !hasSender(host, list, member);
      if (isOnlySender) set.edit(host.tag, by);
      return isOnlySender;
    });
  }

  #noteLostGuards(host: Host, wasSenderOf: PeerList[], { changes }: Step): void {
    if (wasSenderOf.some((list) => !hasSender(host, list))) changes.concern("guardsChanged", { hosts: [host] });
  }
}

/** An allocation's text depends on its node and its neighbours, so once those have changed it cannot be taken out. */
function resendAllocations(host: Host, { changes }: Step): void {
  changes.touch(host.allocations, () => ({})).invalidate();
  changes.concern("all", { hosts: [host] });
}

function hasSender({ members }: Host, list: PeerList, besides?: Member): boolean {
  for (const member of members) if (member !== besides && isGuardedPeer(member, list)) return true;
  return false;
}

/** The part of a record that can change, and on which rules depend. Health is not in it. */
function relevant(record: Allocation): unknown {
  const { parentJob, meta, node, addressStatus, addresses, ports } = record;
  return [
    parentJob,
    meta,
    node,
    addressStatus,
    ports,
    ports.map(({ label }) => frontedPort(record, label)),
    addresses.map(({ ip, scope, conflict, masqueradedBeyond }) => [ip, scope, conflict, masqueradedBeyond]),
  ];
}
