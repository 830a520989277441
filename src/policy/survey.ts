import { nearestName } from "../input/spelling.ts";
import { type Allocation, compareText } from "../model/record.ts";
import type { Direction, Ports } from "../protocol/node-rules.ts";
import { selects } from "../protocol/policy-selector.ts";
import { type Change, groupName, named, type Reach } from "./answers.ts";
import type { Cluster } from "./cluster.ts";
import { barrierOf, hasRights } from "./meaning.ts";
import { DIRECTIONS, type Mistake, type Policy, type PolicyPort, type PolicyRule, type Selector } from "./policy.ts";
import { describePort, resolvePorts } from "./ports.ts";
import { isMasqueraded } from "./selected.ts";
import { describeSelector } from "./write.ts";

const MAX_UNGOVERNED = 20;
const ANYONE = "anyone else";

/** The ports that one peer is allowed, as written and in numbers. Null is all of them. */
type Access = { written: PolicyPort[] | null; ports: Ports };

/** Holds policies against the allocations that run now, as far as one caller may see those. */
export class Survey {
  readonly #cluster: Cluster;
  readonly #sees: (record: Allocation) => boolean;
  /** A selector that no policy has yet costs a search, and is needed several times. */
  readonly #found = new Map<Selector, { records: Allocation[]; groups?: Allocation[] }>();
  #jobs: Map<string, string> | undefined;

  constructor(cluster: Cluster, sees: (record: Allocation) => boolean) {
    this.#cluster = cluster;
    this.#sees = sees;
  }

  /** Finds what a selector matches ahead of its use, so that a caller can rest between one search and the next. */
  prepare(selector: Selector): void {
    this.#groups(selector);
  }

  reach(policy: Policy | null): Reach {
    const records = policy === null ? [] : this.#find(policy.select).records;
    const groups = new Map<string, Reach["groups"][number]>();
    const ungoverned: Reach["ungoverned"] = [];
    for (const record of records) {
      const name = groupName(record);
      groups.set(name, {
        job: record.parentJob ?? record.job,
        group: record.group,
        count: (groups.get(name)?.count ?? 0) + 1,
      });
      const reason = this.#cluster.enforcers.obstacle(record);
      if (reason !== null) ungoverned.push({ allocation: named(record), reason });
    }
    return {
      selected: records.length,
      groups: [...groups].sort(([a], [b]) => compareText(a, b)).map(([, group]) => group),
      ungovernedCount: ungoverned.length,
      ungoverned: ungoverned.slice(0, MAX_UNGOVERNED),
      warnings: policy === null ? [] : [...this.unknownLabels(policy), ...this.#unmatched(policy)],
      nodes: policy === null ? [] : this.#nodes(policy),
    };
  }

  /** A label is unknown if its rule has destinations, and none of them has it. It then allows nothing. */
  unknownLabels(policy: Policy): Mistake[] {
    return DIRECTIONS.flatMap((direction) =>
      (policy[direction] ?? []).flatMap(({ selectors, ports }) => {
        const labelled = (ports ?? []).filter((entry) => "label" in entry);
        if (labelled.length === 0) return [];
        const receivers = (direction === "ingress" ? [policy.select] : selectors).flatMap((each) => this.#groups(each));
        const labels = new Set(receivers.flatMap((record) => record.ports.map(({ label }) => label)));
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

  /** One allocation of each group that either version selects. */
  subjects(versions: (Policy | null)[]): Allocation[] {
    return representatives(versions.flatMap((policy) => (policy === null ? [] : this.#groups(policy.select))));
  }

  /** Who gains and loses at one allocation when the policy `name` becomes `next`. The peer's own policies are left aside. */
  changes(subject: Allocation, name: string, next: Policy | null): Change[] {
    const current = this.#cluster.governing(subject.id);
    const future = [
      ...current.filter((policy) => policy.name !== name),
      ...(next && selects(next.select, subject) ? [next] : []),
    ];
    return DIRECTIONS.flatMap((direction) => {
      const [before, after] = [this.#access(subject, current, direction), this.#access(subject, future, direction)];
      const peers = new Set([ANYONE, ...(before?.keys() ?? []), ...(after?.keys() ?? [])]);
      return [...peers].sort(compareText).flatMap((peer) => {
        const at = (access: Map<string, Access> | null): Access =>
          access === null ? { written: null, ports: null } : (access.get(peer) ?? { written: [], ports: [] });
        const [was, will] = [at(before), at(after)];
        const [gains, loses] = [!within(will.ports, was.ports), !within(was.ports, will.ports)];
        if (!gains && !loses) return [];
        const written = (access: Access): string[] | null =>
          access.written && [...new Set(access.written.map(describePort))];
        return {
          subject: groupName(subject),
          direction,
          peer,
          before: written(was),
          after: written(will),
          gains,
          loses,
        };
      });
    });
  }

  /** What each peer is allowed; null if the direction is open. */
  #access(subject: Allocation, governing: Policy[], direction: Direction): Map<string, Access> | null {
    const barrier = barrierOf(governing, direction);
    if (barrier?.mode !== "enforce") return null;
    const access = new Map<string, Access>();
    const allow = (peer: string, { ports }: PolicyRule, receiver: Allocation | null): void => {
      const earlier = access.get(peer)?.written;
      const written = earlier === null || ports === null ? null : [...(earlier ?? []), ...ports];
      access.set(peer, { written, ports: resolvePorts(written, receiver?.ports ?? []) });
    };
    for (const { rule } of barrier.rules) {
      for (const peer of rule.selectors.flatMap((selector) => this.#groups(selector))) {
        allow(groupName(peer), rule, direction === "ingress" ? subject : peer);
      }
      for (const { cidr, except } of rule.ranges) {
        allow([cidr, ...except].join(" except "), rule, direction === "ingress" ? subject : null);
      }
    }
    return access;
  }

  #unmatched({ select, namespace, ingress, egress }: Policy): Mistake[] {
    const warnings: Mistake[] = [];
    const matches = (selector: Selector, line: number | null, what: string): Allocation[] => {
      const { records } = this.#find(selector);
      if (records.length > 0) return records;
      warnings.push({ line, message: `${what} matches no live allocation${this.#likelyFix(selector)}` });
      return [];
    };
    matches(select, null, "`select`");
    for (const { selectors, line } of [...(ingress ?? []), ...(egress ?? [])]) {
      for (const peer of selectors) {
        const what = `the peer ${describeSelector(peer, namespace)}`;
        const [reason, ...more] = matches(peer, line, what).flatMap(
          (record) => this.#cluster.enforcers.obstacle(record) ?? [],
        );
        if (reason === undefined) continue;
        warnings.push({ line, message: `${what} gets no right for ${more.length + 1} of its allocations: ${reason}` });
      }
    }
    return warnings;
  }

  #likelyFix({ job = [] }: Selector): string {
    for (const typed of job) {
      this.#jobs ??= this.#cluster.jobs(this.#sees);
      const meant = nearestName(typed, this.#jobs.keys());
      if (meant !== null) return `: did you mean the job ${meant} in the namespace ${this.#jobs.get(meant)}?`;
    }
    return "";
  }

  /** Those of the selected allocations, and those that guard them for masqueraded senders. */
  #nodes({ select, ingress }: Policy): string[] {
    const nodes = new Set(this.#find(select).records.map(({ node }) => node.id));
    for (const peer of nodes.size === 0 ? [] : (ingress ?? []).flatMap(({ selectors }) => selectors)) {
      for (const record of this.#find(peer).records) {
        if (isMasqueraded(record) && hasRights(record, this.#cluster.enforcers)) nodes.add(record.node.id);
      }
    }
    return [...nodes].sort(compareText);
  }

  #groups(selector: Selector): Allocation[] {
    const found = this.#find(selector);
    found.groups ??= representatives(found.records);
    return found.groups;
  }

  #find(selector: Selector): { records: Allocation[]; groups?: Allocation[] } {
    let found = this.#found.get(selector);
    if (found === undefined) {
      found = { records: this.#cluster.selected(selector).records.filter(this.#sees) };
      this.#found.set(selector, found);
    }
    return found;
  }
}

/** Allocations of one group differ only during a deployment, in their meta or their ports' labels. */
function representatives(records: Allocation[]): Allocation[] {
  const key = (record: Allocation): string =>
    JSON.stringify([groupName(record), record.meta, record.ports.map(({ label }) => label)]);
  return [...new Map(records.map((record) => [key(record), record])).values()];
}

/** Whether all of `inner` is in `outer`. Ranges are merged, so each must lie within a single one. */
function within(inner: Ports, outer: Ports): boolean {
  if (outer === null || inner === null) return outer === null;
  return inner.every((entry) =>
    outer.some((other) =>
      other.protocol === "icmp" || entry.protocol === "icmp"
        ? other.protocol === entry.protocol
        : other.protocol === entry.protocol && other.from <= entry.from && entry.to <= other.to,
    ),
  );
}
