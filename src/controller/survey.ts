import { nearestName } from "../input/spelling.ts";
import { compareText } from "../model/record.ts";
import { groupName, named, type Reach } from "../policy/answers.ts";
import { Outsiders } from "../policy/outsiders.ts";
import { type Mistake, namesItsJobs, type Policy, type Selector, selectorsOf } from "../policy/policy.ts";
import { resolved } from "../policy/resolve.ts";
import { describeSelector } from "../policy/write.ts";
import { DIRECTIONS, namesNode } from "../protocol/chain.ts";
import { selects } from "../protocol/policy-selector.ts";
import type { LabelledPort } from "../protocol/ports.ts";
import type { Dormant } from "./dormant.ts";
import { Filed, selectorKeys } from "./filing.ts";
import { hasRules, type Identity, nameOf } from "./member.ts";
import { NO_CGROUP } from "./member-facts.ts";
import type { PolicyIndex } from "./policy-index.ts";
import type { Steps } from "./shared-set.ts";

const MAX_UNGOVERNED = 20;
/** Each name is held against every job's, so only the first few of a selector's are. */
const MAX_SPELLED = 3;

/** The IDs of the nodes that run some allocations, and of those behind whose address any of them sends. */
type Nodes = Record<"all" | "senders", Set<string>>;

/** Holds policies against the allocations that run now, and any dormant groups, as far as one caller may see those. */
export class Survey {
  readonly #index: PolicyIndex;
  readonly seesNamespace: (namespace: string) => boolean;
  readonly #dormant: Filed<Dormant>;
  /** By the selector's JSON. Many policies have the same ones. */
  readonly #found = new Map<string, Identity[]>();
  readonly #nodesOf = new Map<Identity[], Nodes>();
  /** A warning quotes these. A resolved selector has names of namespaces that the caller may not know of. */
  readonly #written = new WeakMap<Selector, Selector>();
  readonly #parts = new Map<Policy, Map<string, Policy>>();
  #jobs: Map<string, string> | undefined;
  #outsiders: Outsiders | undefined;

  constructor(index: PolicyIndex, seesNamespace: (namespace: string) => boolean, dormant = new Filed<Dormant>()) {
    this.#index = index;
    this.seesNamespace = seesNamespace;
    this.#dormant = dormant;
  }

  /** The policy as it applies to these allocations, or to those of one namespace. The other methods take this. */
  resolve(policy: Policy | null, within?: string): Policy | null {
    if (policy === null) return null;
    const result = resolved(policy, this.#index.policies.namespaces, within);
    const written = result === policy ? [] : selectorsOf(policy);
    for (const [i, selector] of written.length > 0 ? selectorsOf(result).entries() : []) {
      this.#written.set(selector, written[i] as Selector);
    }
    return result;
  }

  /** The part of a policy that governs one namespace. It is always the same object, so that chains can be told alike. */
  partOf(policy: Policy, namespace: string): Policy {
    const parts = this.#parts.get(policy) ?? new Map<string, Policy>();
    const part = parts.get(namespace) ?? resolved(policy, this.#index.policies.namespaces, namespace);
    this.#parts.set(policy, parts.set(namespace, part));
    return part;
  }

  /** Finds what a policy's selectors match ahead of its use, so that a caller can rest. `reach` needs this. */
  *prepare(policy: Policy | null): Steps {
    for (const selector of policy === null ? [] : selectorsOf(policy)) {
      const found = this.find(selector);
      yield;
      if (this.#nodesOf.has(found)) continue;
      const nodes: Nodes = { all: new Set(), senders: new Set() };
      for (const identity of found) yield addNodes(identity, nodes);
      this.#nodesOf.set(found, nodes);
    }
  }

  get outsiders(): Outsiders {
    this.#outsiders ??= new Outsiders(
      Array.from(this.#index.hosts.all, (host) => ({ name: nameOf(host), addresses: host.addresses })),
    );
    return this.#outsiders;
  }

  find(selector: Selector): Identity[] {
    const key = JSON.stringify(selector);
    const known = this.#found.get(key);
    if (known !== undefined) return known;
    const dormant = [...this.#dormant.under(selectorKeys(selector))].filter((each) => selects(selector, each));
    const all = [...this.#index.classifier.selected(selector), ...dormant];
    const found = all.filter(({ namespace }) => this.seesNamespace(namespace));
    this.#found.set(key, found);
    return found;
  }

  /** The ID of each live job or parent job, with a namespace that has it. */
  get jobs(): Map<string, string> {
    this.#jobs ??= new Map(
      this.find({ namespace: ["*"] }).map(({ job, parentJob, namespace }) => [parentJob ?? job, namespace]),
    );
    return this.#jobs;
  }

  reach(policy: Policy | null): Reach {
    const reach: Reach = { selected: 0, groups: [], ungovernedCount: 0, ungoverned: [], warnings: [], nodes: [] };
    if (policy === null) return reach;
    const groups = new Map<string, Reach["groups"][number]>();
    for (const identity of this.find(policy.select)) {
      const { job, parentJob, group, members, ungoverned } = identity;
      const count = (groups.get(groupName(identity))?.count ?? 0) + members.size;
      groups.set(groupName(identity), { job: parentJob ?? job, group, count });
      reach.selected += members.size;
      reach.ungovernedCount += ungoverned;
      for (const { record, obstacle } of ungoverned > 0 ? members : []) {
        if (reach.ungoverned.length === MAX_UNGOVERNED) break;
        if (obstacle !== null) reach.ungoverned.push({ allocation: named(record), reason: obstacle });
      }
    }
    // Such a sender passes for its node, so a rule that denies it is not in force.
    const denied = (policy.ingress ?? []).flatMap(({ action, selectors }) => (action === "deny" ? selectors : []));
    for (const { members, ungoverned } of new Set(denied.flatMap((selector) => this.find(selector)))) {
      for (const { record, obstacle } of ungoverned > 0 && reach.selected > 0 ? members : []) {
        if (obstacle !== NO_CGROUP || ++reach.ungovernedCount > MAX_UNGOVERNED) continue;
        reach.ungoverned.push({ allocation: named(record), reason: obstacle });
      }
    }
    return {
      ...reach,
      groups: [...groups].sort(([a], [b]) => compareText(a, b)).map(([, group]) => group),
      warnings: [...this.unknownLabels(policy), ...this.#unmatched(policy), ...this.#unmatchedNodes(policy)],
      nodes: this.#nodes(policy),
    };
  }

  /**
   * A label is unknown if its rule has destinations, and none of them has it. It then allows nothing. Where they are not
   * named one by one, a job that has it may be yet to come.
   */
  unknownLabels(policy: Policy): Mistake[] {
    return DIRECTIONS.flatMap((direction) =>
      (policy[direction] ?? []).flatMap(({ selectors, any, ports }) => {
        const labelled = (ports ?? []).filter((entry) => "label" in entry);
        const destinations = direction === "ingress" ? [policy.select] : selectors;
        const isOpenEnded =
          (policy.tier !== undefined && destinations.some(inManyNamespaces)) || (direction === "egress" && any);
        if (labelled.length === 0 || isOpenEnded || !destinations.every(namesItsJobs)) return [];
        const receivers = destinations.flatMap((each) => this.find(each));
        const labels = new Set(receivers.flatMap(portsOf).flatMap((ports) => ports.map(({ label }) => label)));
        return labelled.flatMap(({ label, line }) => {
          if (receivers.length === 0 || labels.has(label)) return [];
          const meant = nearestName(label, labels);
          const theirs =
            labels.size === 0 ? "" : `, or one of ${[...labels].sort(compareText).slice(0, 10).join(", ")}`;
          const fix = meant === null ? `write the port's number${theirs}` : `did you mean ${meant}?`;
          return { line, message: `no destination has a port with the label "${label}": ${fix}` };
        });
      }),
    );
  }

  #unmatched({ select, namespace, tier, ingress, egress }: Policy): Mistake[] {
    const warnings: Mistake[] = [];
    const matches = (selector: Selector, line: number | null, what: string): Identity[] => {
      const found = this.find(selector);
      if (found.length === 0)
        warnings.push({ line, message: `${what} matches no live allocation${this.#likelyFix(selector)}` });
      return found;
    };
    matches(select, null, "`select`");
    for (const { selectors, line, action } of [...(ingress ?? []), ...(egress ?? [])]) {
      for (const peer of selectors) {
        const what = `the peer ${describeSelector(this.#written.get(peer) ?? peer, tier ? "" : namespace)}`;
        const hindered = matches(peer, line, what).filter(({ ungoverned }) => ungoverned > 0);
        const reason = [...(hindered[0]?.members ?? [])].find(({ obstacle }) => obstacle !== null)?.obstacle;
        const count = hindered.reduce((sum, { ungoverned }) => sum + ungoverned, 0);
        if (reason && action !== "deny")
          warnings.push({ line, message: `${what} is allowed nothing for ${count} of its allocations: ${reason}` });
      }
    }
    return warnings;
  }

  #unmatchedNodes(policy: Policy): Mistake[] {
    return DIRECTIONS.flatMap((direction) =>
      (policy[direction] ?? []).flatMap(({ nodes = [], line, action }) =>
        nodes.flatMap((name) => {
          const hosts = [...this.#index.hosts.all].filter((host) => namesNode({ nodes: [name] }, nameOf(host)));
          const off = direction === "ingress" && action !== "deny" ? hosts.filter((host) => !hasRules(host)).length : 0;
          const what = `the peer { node: ${name} }`;
          if (hosts.length === 0) return { line, message: `${what} matches no node` };
          return off === 0
            ? []
            : { line, message: `${what} is allowed nothing for ${off} nodes with no agent that enforces` };
        }),
      ),
    );
  }

  #likelyFix({ job = [] }: Selector): string {
    for (const typed of job.slice(0, MAX_SPELLED)) {
      const meant = nearestName(typed, this.jobs.keys());
      if (meant !== null) return `: did you mean the job ${meant} in the namespace ${this.jobs.get(meant)}?`;
    }
    return "";
  }

  /** Those of the selected allocations, and those that guard them for masqueraded senders. */
  #nodes({ select, ingress }: Policy): string[] {
    const nodesOf = (selector: Selector): Nodes => this.#nodesOf.get(this.find(selector)) as Nodes;
    const nodes = new Set(nodesOf(select).all);
    const peers = nodes.size === 0 ? [] : (ingress ?? []).flatMap(({ selectors }) => selectors);
    for (const peer of peers) for (const nodeId of nodesOf(peer).senders) nodes.add(nodeId);
    const naming = nodes.size === 0 ? [] : (ingress ?? []).flatMap((rule) => rule.nodes ?? []);
    for (const host of naming.length > 0 ? this.#index.hosts.all : []) {
      if (hasRules(host) && namesNode({ nodes: naming }, nameOf(host))) nodes.add(host.id);
    }
    return [...nodes].sort(compareText);
  }
}

function addNodes({ members }: Identity, { all, senders }: Nodes): void {
  for (const member of members) {
    all.add(member.host.id);
    if (member.obstacle === null && member.behindNode) senders.add(member.host.id);
  }
}

function inManyNamespaces({ namespace }: Selector): boolean {
  return namespace.some((name) => name.includes("*"));
}

/** The ports of one allocation of each version of the job. An identity has several only during a deployment. */
export function portsOf(identity: Identity | Dormant): LabelledPort[][] {
  if ("ports" in identity) return [identity.ports];
  const byVersion = new Map<number | null, LabelledPort[]>();
  for (const { record } of identity.members) byVersion.set(record.jobVersion, record.ports);
  return [...byVersion.values()];
}
