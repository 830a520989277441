import { compareText } from "../model/record.ts";
import { groupName } from "../policy/answers.ts";
import type { Link, Matrix, MatrixJob } from "../policy/matrix.ts";
import { decider, rulesFor, type Span, spansOf } from "../policy/overlap.ts";
import { allowedBy, describeSpans, labelsIn } from "../policy/spans.ts";
import type { ChainRule } from "../protocol/chain.ts";
import type { LabelledPort } from "../protocol/ports.ts";
import { Chains, type Governed } from "./chains.ts";
import type { Identity } from "./member.ts";
import { type Identities, PeerSets, sampleOf } from "./peer-sets.ts";
import { type Permit, permitsOf } from "./permits.ts";
import type { Steps } from "./shared-set.ts";
import type { Survey } from "./survey.ts";

type Cells = Pick<Matrix, "jobs" | "sets" | "links" | "outside">;
type Block = Omit<Link, "from" | "to"> & { from: Identities; to: Identities };
type Outside = Omit<Matrix["outside"][number], "jobs"> & { jobs: Set<Identity> };

/** Who may reach whom, of all pairs that have an end in `focus`. It works on sets of groups, and never on pairs. */
export function* matrixOf(survey: Survey, focus: Identity[]): Steps<Cells> {
  const sets = new PeerSets(survey);
  const chains = new Chains(sets);
  const governed = yield* chains.sort(sets.everyone, ({ policies }) => [policies]);
  const wanted = new Set(focus);
  const outbound = new PermitIndex();
  for (const permit of yield* permitsOf(governed, "egress", sets)) yield* outbound.add(permit);

  const blocks: Block[] = [];
  for (const ingress of yield* permitsOf(governed, "ingress", sets)) {
    for (const egress of yield* outbound.meeting(ingress)) {
      const senders = yield* sets.intersection(ingress.peers, egress.subjects);
      const receivers = yield* sets.intersection(ingress.subjects, egress.peers);
      for (const from of receivers.size > 0 ? yield* sets.split(senders, [wanted]) : []) {
        const to = wanted.has(sampleOf(from)) ? receivers : yield* sets.intersection(receivers, wanted);
        for (const block of yield* byPorts(to, [ingress, egress], sets, chains)) {
          blocks.push({ from, ...block, partly: ingress.partly || egress.partly });
        }
      }
      yield;
    }
  }
  return yield* numbered(wanted, blocks, yield* outsideOf(governed, wanted, sets));
}

/** The permits of egress, by each of their senders and receivers. */
class PermitIndex {
  readonly #by = { subjects: new Map<Identity, Permit[]>(), peers: new Map<Identity, Permit[]>() };

  *add(permit: Permit): Steps {
    for (const end of ["subjects", "peers"] as const) {
      for (const identity of permit[end]) {
        const permits = this.#by[end].get(identity) ?? [];
        permits.push(permit);
        yield void this.#by[end].set(identity, permits);
      }
    }
  }

  /** Those that may have a pair in common with a permit of ingress. */
  *meeting({ subjects, peers }: Permit): Steps<Set<Permit>> {
    const [ends, index] = peers.size < subjects.size ? [peers, this.#by.subjects] : [subjects, this.#by.peers];
    const found = new Set<Permit>();
    for (const identity of ends) {
      for (const permit of index.get(identity) ?? []) found.add(permit);
      yield;
    }
    return found;
  }
}

/** The ports that both permits allow. A label can give each receiver others. */
function* byPorts(
  receivers: Identities,
  permits: Permit[],
  sets: PeerSets,
  chains: Chains,
): Steps<Pick<Block, "to" | "ports">[]> {
  const chainOf = ({ barriers, rule }: Permit): ChainRule[] => (rule === null ? barriers : [...barriers, rule]);
  const rules = permits.flatMap(chainOf);
  const labels = labelsIn(rules);
  const parts = new Map<string, { to: Identities[]; ports: Block["ports"] }>();
  for (const part of yield* sets.split(receivers, [], chains.byPorts(labels))) {
    for (const declared of chains.labelled(sampleOf(part), labels)) {
      const spans = spansOf(rules, declared);
      const allowed = spans.filter((span) =>
        permits.every((each) => decider(chainOf(each), span, declared) === each.rule),
      );
      if (allowed.length === 0) continue;
      const ports = written(allowed, spans, rules, declared);
      const alike = parts.get(String(ports)) ?? { to: [], ports };
      parts.set(String(ports), alike);
      alike.to.push(part);
    }
    yield;
  }
  const blocks: Pick<Block, "to" | "ports">[] = [];
  for (const { to, ports } of parts.values()) blocks.push({ to: yield* sets.union(to), ports });
  return blocks;
}

function written(allowed: Span[], all: Span[], rules: ChainRule[], declared: LabelledPort[]): Block["ports"] {
  return allowed.length === all.length ? null : describeSpans(allowed, rules, declared);
}

function* outsideOf(governed: Governed[], wanted: Identities, sets: PeerSets): Steps<Outside[]> {
  const alike = new Map<string, Outside>();
  for (const { direction, subjects, books, own } of governed) {
    const jobs = subjects.filter((subject) => wanted.has(subject));
    const chain = books.flatMap((book) => book.chain.rules);
    for (const peer of jobs.length > 0 ? sets.outsiders(chain, books) : []) {
      yield;
      if (peer === null) continue;
      const [rules, declared] = [rulesFor(peer, chain), own ?? []];
      const spans = spansOf(rules, declared);
      const allowed = allowedBy(rules, spans, declared);
      if (allowed.length === 0) continue;
      const entry = { direction, peer: peer.name, ports: written(allowed, spans, rules, declared) };
      const known = alike.get(JSON.stringify(entry)) ?? { ...entry, jobs: new Set() };
      alike.set(JSON.stringify(entry), known);
      for (const job of jobs) known.jobs.add(job);
    }
  }
  return [...alike.values()];
}

/** Puts positions in the place of groups and of sets. */
function* numbered(wanted: Identities, blocks: Block[], outside: Outside[]): Steps<Cells> {
  const used = [...new Set([...blocks.flatMap(({ from, to }) => [from, to]), ...outside.map(({ jobs }) => jobs)])];
  const byName = new Map<string, MatrixJob>();
  const jobOf = new Map<Identity, MatrixJob>();
  for (const set of [wanted, ...used]) {
    for (const identity of set) {
      if (jobOf.has(identity)) continue;
      const { namespace, job, parentJob, group } = identity;
      const entry = byName.get(groupName(identity)) ?? {
        namespace,
        job: parentJob ?? job,
        group,
        count: 0,
        ungoverned: 0,
      };
      entry.count += identity.members.size;
      entry.ungoverned += identity.ungoverned;
      byName.set(groupName(identity), entry);
      yield void jobOf.set(identity, entry);
    }
    yield;
  }
  const jobs = [...byName.values()].sort(
    (a, b) => compareText(a.namespace, b.namespace) || compareText(a.job, b.job) || compareText(a.group, b.group),
  );
  const positions = new Map(jobs.map((job, i) => [job, i]));
  const sets: number[][] = [];
  const numbers = new Map<Identities, number>();
  for (const set of used) {
    const members = new Set(Array.from(set, (identity) => positions.get(jobOf.get(identity) as MatrixJob) as number));
    yield void numbers.set(set, sets.push([...members].sort((a, b) => a - b)) - 1);
  }
  const numberOf = (set: Identities): number => numbers.get(set) as number;
  return {
    jobs,
    sets,
    links: blocks.map((block) => ({ ...block, from: numberOf(block.from), to: numberOf(block.to) })),
    outside: outside.map((entry) => ({ ...entry, jobs: numberOf(entry.jobs) })),
  };
}
