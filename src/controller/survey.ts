import { nearestName } from "../input/spelling.ts";
import { compareText, type Port } from "../model/record.ts";
import { groupName, named, type Reach } from "../policy/answers.ts";
import { type Mistake, type Policy, type Selector, selectorsOf } from "../policy/policy.ts";
import { describeSelector } from "../policy/write.ts";
import { DIRECTIONS } from "../protocol/chain.ts";
import { type Identity, isMasqueraded } from "./member.ts";
import type { PolicyIndex } from "./policy-index.ts";
import type { Steps } from "./shared-set.ts";

const MAX_UNGOVERNED = 20;
/** Each name is held against every job's, so only the first few of a selector's are. */
const MAX_SPELLED = 3;

/** Holds policies against the allocations that run now, as far as one caller may see those. */
export class Survey {
  readonly #index: PolicyIndex;
  readonly #seesNamespace: (namespace: string) => boolean;
  /** By the selector's JSON. Many policies have the same ones. */
  readonly #found = new Map<string, Identity[]>();
  readonly #senderNodes = new Map<Identity[], Set<string>>();
  #jobs: Map<string, string> | undefined;

  constructor(index: PolicyIndex, seesNamespace: (namespace: string) => boolean) {
    this.#index = index;
    this.#seesNamespace = seesNamespace;
  }

  /** Finds what a policy's selectors match ahead of its use, so that a caller can rest between one and the next. */
  *prepare(policy: Policy | null): Steps {
    for (const selector of policy === null ? [] : selectorsOf(policy)) {
      const found = this.find(selector);
      this.#sendersAmong(found);
      yield;
    }
  }

  find(selector: Selector): Identity[] {
    const key = JSON.stringify(selector);
    const found =
      this.#found.get(key) ??
      this.#index.classifier.selected(selector).filter(({ namespace }) => this.#seesNamespace(namespace));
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
    return {
      ...reach,
      groups: [...groups].sort(([a], [b]) => compareText(a, b)).map(([, group]) => group),
      warnings: [...this.unknownLabels(policy), ...this.#unmatched(policy)],
      nodes: this.#nodes(policy),
    };
  }

  /** A label is unknown if its rule has destinations, and none of them has it. It then allows nothing. */
  unknownLabels(policy: Policy): Mistake[] {
    return DIRECTIONS.flatMap((direction) =>
      (policy[direction] ?? []).flatMap(({ selectors, ports }) => {
        const labelled = (ports ?? []).filter((entry) => "label" in entry);
        if (labelled.length === 0) return [];
        const receivers = (direction === "ingress" ? [policy.select] : selectors).flatMap((each) => this.find(each));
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

  #unmatched({ select, namespace, ingress, egress }: Policy): Mistake[] {
    const warnings: Mistake[] = [];
    const matches = (selector: Selector, line: number | null, what: string): Identity[] => {
      const found = this.find(selector);
      if (found.length === 0)
        warnings.push({ line, message: `${what} matches no live allocation${this.#likelyFix(selector)}` });
      return found;
    };
    matches(select, null, "`select`");
    for (const { selectors, line } of [...(ingress ?? []), ...(egress ?? [])]) {
      for (const peer of selectors) {
        const what = `the peer ${describeSelector(peer, namespace)}`;
        const hindered = matches(peer, line, what).filter(({ ungoverned }) => ungoverned > 0);
        const reason = [...(hindered[0]?.members ?? [])].find(({ obstacle }) => obstacle !== null)?.obstacle;
        const count = hindered.reduce((sum, { ungoverned }) => sum + ungoverned, 0);
        if (reason)
          warnings.push({ line, message: `${what} is allowed nothing for ${count} of its allocations: ${reason}` });
      }
    }
    return warnings;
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
    const nodes = new Set<string>();
    for (const { members } of this.find(select)) for (const { host } of members) nodes.add(host.id);
    const peers = nodes.size === 0 ? [] : (ingress ?? []).flatMap(({ selectors }) => selectors);
    for (const peer of peers) for (const nodeId of this.#sendersAmong(this.find(peer))) nodes.add(nodeId);
    return [...nodes].sort(compareText);
  }

  #sendersAmong(identities: Identity[]): Set<string> {
    let nodes = this.#senderNodes.get(identities);
    if (nodes !== undefined) return nodes;
    nodes = new Set();
    for (const { members } of identities) {
      for (const { record, obstacle, host } of members)
        if (obstacle === null && isMasqueraded(record)) nodes.add(host.id);
    }
    this.#senderNodes.set(identities, nodes);
    return nodes;
  }
}

/** The ports of one allocation of each version of the job. An identity has several only during a deployment. */
export function portsOf({ members }: Identity): Port[][] {
  const byVersion = new Map<number | null, Port[]>();
  for (const { record } of members) byVersion.set(record.jobVersion, record.ports);
  return [...byVersion.values()];
}
