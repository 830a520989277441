import { isDeepStrictEqual } from "node:util";
import { compile, deciding, digest, type ListSpec, peerListsOf } from "../policy/compile.ts";
import { type Policy, policyKey, type Selector } from "../policy/policy.ts";
import { type Chain, DIRECTIONS, type Direction, namesNode } from "../protocol/chain.ts";
import { selects, type Workload } from "../protocol/policy-selector.ts";
import { SET_KEYS } from "../protocol/sets.ts";
import { type Changes, peersOf, type Readers } from "./changes.ts";
import { Filed, selectorKeys, workloadKeys } from "./filing.ts";
import type { Hosts } from "./hosts.ts";
import { newIdentity } from "./identity.ts";
import { type Class, EARLIER_KEPT, type Host, type Identity, type Member, type PeerList } from "./member.ts";
import { listTexts, memberText, memberTexts, roleText, roleTextsOf } from "./set-texts.ts";
import { SharedSet, type Steps } from "./shared-set.ts";

/** One step of the feed: its index, and where its changes are collected. */
export interface Step {
  index: number;
  changes: Changes;
}

/** Matches policies with identities: which class each is in, and which lists of peers. */
export class Classifier {
  readonly #hosts: Hosts;
  readonly #identities = new Map<string, Identity>();
  readonly #classes = new Map<string, Class>();
  readonly #lists = new Map<string, PeerList>();
  /** The classes whose ingress has a rule for some nodes. */
  readonly #namingNodes = new Set<Class>();
  readonly #filedIdentities = new Filed<Identity>();
  readonly #filedPolicies = new Filed<Policy>();
  readonly #filedLists = new Filed<PeerList>();
  /** Those whose policies have changed, until `reclassify`. */
  readonly #unclassified = new Set<Identity>();

  constructor(hosts: Hosts) {
    this.#hosts = hosts;
  }

  get identities(): Iterable<Identity> {
    return this.#identities.values();
  }

  get classes(): ReadonlyMap<string, Class> {
    return this.#classes;
  }

  get lists(): ReadonlyMap<string, PeerList> {
    return this.#lists;
  }

  /** Any selector may be given, also one that no policy has. */
  selected(selector: Selector): Identity[] {
    return [...this.#filedIdentities.under(selectorKeys(selector))].filter((each) => selects(selector, each));
  }

  /** Those that select a workload, whether or not it runs. */
  policiesOf(workload: Workload): Policy[] {
    return [...this.#filedPolicies.under(workloadKeys(workload))].filter(({ select }) => selects(select, workload));
  }

  /** Who holds a class's `members`: the nodes of its peers, those that it names, and those that it has denied. */
  guardsOf(kind: Class): Readers {
    const named = this.#namingNodes.has(kind) ? [...this.#hosts.all].filter((host) => names(kind, host)) : [];
    return { running: peersOf(kind), hosts: [...named, ...this.#hosts.deniedBy(kind.id)] };
  }

  /** The classes whose ingress has a rule for this node. */
  classesNaming(host: Host): Class[] {
    return [...this.#namingNodes].filter((kind) => names(kind, host));
  }

  identityOf(workload: Workload, step: Step): Identity {
    const key = identityKey(workload);
    const known = this.#identities.get(key);
    if (known !== undefined) return known;
    const keys = workloadKeys(workload);
    const lists = [...this.#filedLists.under(keys)].filter(({ selectors }) => selectsAny(selectors, workload));
    const identity = newIdentity(key, workload, lists);
    this.#identities.set(key, identity);
    this.#filedIdentities.add(keys, identity);
    for (const list of lists) list.identities.add(identity);
    this.#classify(identity, step);
    return identity;
  }

  forgetIfEmpty(identity: Identity, step: Step): void {
    if (identity.members.size > 0) return;
    this.#identities.delete(identity.key);
    this.#filedIdentities.delete(workloadKeys(identity), identity);
    for (const list of identity.peerOf) list.identities.delete(identity);
    for (const direction of DIRECTIONS) this.#move(identity, direction, null, step);
  }

  /** The classes follow at `reclassify`, once for any number of policies. */
  *replacePolicy(old: Policy | null, policy: Policy | null, step: Step): Steps {
    // The new version comes first, so that the lists which both versions have are not matched again.
    if (policy !== null) {
      this.#filedPolicies.add(selectorKeys(policy.select), policy);
      for (const list of peerListsOf(policy)) yield* this.#use(list, step);
    }
    if (old !== null) {
      this.#filedPolicies.delete(selectorKeys(old.select), old);
      for (const { id } of peerListsOf(old)) yield* this.#release(id, step);
    }
    for (const { select } of [old, policy].filter((each) => each !== null)) {
      for (const identity of this.selected(select)) this.#unclassified.add(identity);
    }
  }

  *reclassify(step: Step): Steps {
    const left = new Set<Class>();
    for (const identity of this.#unclassified) {
      const before = Object.values(identity.classes);
      identity.earlier = [...identity.earlier, { policies: identity.policies, until: step.index }].slice(-EARLIER_KEPT);
      this.#classify(identity, step);
      for (const kind of before) if (kind !== null && !kind.identities.has(identity)) left.add(kind);
      // Even with the same chains, its nodes have another version of a policy to remember.
      step.changes.concern("replanned", { running: [identity] });
      yield;
    }
    this.#unclassified.clear();
    for (const kind of left) yield step.changes.concern("guardsChanged", this.guardsOf(kind));
  }

  #classify(identity: Identity, step: Step): void {
    identity.policies = this.policiesOf(identity);
    for (const direction of DIRECTIONS) {
      this.#move(identity, direction, this.#classOf(deciding(identity.policies, direction), direction, step), step);
    }
  }

  /** A class is named by its policies' names, so an edit to a rule leaves its members where they are. */
  #classOf(policies: Policy[], direction: Direction, step: Step): Class | null {
    if (policies.length === 0) return null;
    // A cluster policy with relative peers has a part for each namespace.
    const id = digest(
      JSON.stringify([direction, ...policies.map((each) => [policyKey(each), each.select.namespace[0]])]),
    );
    const known = this.#classes.get(id);
    if (known?.policies.every((policy, i) => policy === policies[i])) return known;
    const chain = compile(policies, direction) as Chain;
    const kind = known ?? this.#newClass(id, chain);
    const isSame = known !== undefined && isDeepStrictEqual(known.chain, chain);
    if (!isSame) step.changes.concern("guardsChanged", this.guardsOf(kind));

    for (const list of kind.lists) list.classes.delete(kind);
    const lists = new Set(
      chain.rules.flatMap(({ peers, mapped }) => [peers, mapped].flatMap((id) => this.#lists.get(id ?? "") ?? [])),
    );
    Object.assign(kind, { policies, chain, lists: [...lists] });
    for (const list of lists) list.classes.add(kind);
    if (isSame) return kind;
    if (direction === "ingress" && chain.rules.some(({ nodes }) => nodes.length > 0)) this.#namingNodes.add(kind);
    else this.#namingNodes.delete(kind);

    step.changes.touch(kind.sets.chain, () => ({})).invalidate();
    step.changes.concern(known === undefined ? "replanned" : "guardsChanged", this.guardsOf(kind));
    for (const identity of kind.identities) identity.changedAt = step.index;
    return kind;
  }

  #newClass(id: string, chain: Chain): Class {
    const sets = {
      chain: new SharedSet(SET_KEYS.chain(id), () => [JSON.stringify(kind.chain)]),
      members: new SharedSet(SET_KEYS.members(id), () => memberTexts(kind)),
    };
    const kind: Class = { id, policies: [], chain, lists: [], identities: new Set(), sets };
    this.#classes.set(id, kind);
    return kind;
  }

  #move(identity: Identity, direction: Direction, to: Class | null, step: Step): void {
    const from = identity.classes[direction];
    if (from === to) return;
    for (const member of identity.members) {
      this.countMember(from, member, -1, step);
      this.countMember(to, member, 1, step);
    }
    identity.classes[direction] = to;
    this.#changed(identity, step);
    to?.identities.add(identity);
    if (from === null) return;
    from.identities.delete(identity);
    if (from.identities.size > 0) return;
    step.changes.concern("replanned", this.guardsOf(from));
    this.#classes.delete(from.id);
    this.#namingNodes.delete(from);
    for (const list of from.lists) list.classes.delete(from);
  }

  /** Adds an allocation to a class's `members`, or takes it out. */
  countMember(kind: Class | null, member: Member, by: 1 | -1, { changes }: Step): void {
    const text = memberText(member);
    if (kind !== null && text !== null) changes.touch(kind.sets.members, () => this.guardsOf(kind)).edit(text, by);
  }

  *#use(spec: ListSpec, step: Step): Steps {
    const { id, direction, selectors } = spec;
    const known = this.#lists.get(id);
    if (known !== undefined) return void known.uses++;
    const key = direction === "ingress" ? SET_KEYS.sources(id) : SET_KEYS.destinations(id);
    const set = new SharedSet(key, () => listTexts(list));
    const list: PeerList = { ...spec, uses: 1, identities: new Set(), classes: new Set(), set };
    const keys = selectors.flatMap(selectorKeys);
    this.#lists.set(id, list);
    this.#filedLists.add(keys, list);
    for (const identity of this.#filedIdentities.under(keys)) {
      if (selectsAny(selectors, identity)) {
        list.identities.add(identity);
        identity.peerOf.add(list);
        this.#changed(identity, step);
      }
      yield;
    }
  }

  *#release(id: string, step: Step): Steps {
    const list = this.#lists.get(id);
    if (list === undefined || --list.uses > 0) return;
    this.#lists.delete(id);
    this.#filedLists.delete(list.selectors.flatMap(selectorKeys), list);
    for (const identity of list.identities) {
      identity.peerOf.delete(list);
      this.#changed(identity, step);
      yield;
    }
  }

  /** An identity's roles name its classes and lists. */
  #changed(identity: Identity, { index, changes }: Step): void {
    const before = identity.roleTexts;
    identity.roleTexts = roleTextsOf(identity);
    if (identity.members.size === 0) return;
    identity.changedAt = index;
    changes.concern("guardsChanged", { running: [identity] });
    for (const member of identity.members) {
      const { roles } = member.host;
      if (!roles.takesEdits) continue;
      changes.touch(roles, () => ({})).edit(roleText(member, before), -1);
      roles.edit(roleText(member), 1);
    }
  }
}

function names({ chain }: Class, { listed }: Host): boolean {
  return listed !== null && chain.rules.some((rule) => namesNode(rule, listed.name));
}

function identityKey({ namespace, job, parentJob, group, meta }: Workload): string {
  return JSON.stringify([namespace, job, parentJob, group, meta]);
}

function selectsAny(selectors: Selector[], workload: Workload): boolean {
  return selectors.some((selector) => selects(selector, workload));
}
