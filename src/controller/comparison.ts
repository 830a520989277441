import { groupName } from "../policy/answers.ts";
import { type Peer, rulesFor, type Span, spansOf } from "../policy/overlap.ts";
import type { Policy } from "../policy/policy.ts";
import { allowedBy, labelsIn } from "../policy/spans.ts";
import type { ChainRule } from "../protocol/chain.ts";
import type { LabelledPort } from "../protocol/ports.ts";
import { Chains, type Governed } from "./chains.ts";
import type { Identity } from "./member.ts";
import { type Identities, PeerSets, sampleOf } from "./peer-sets.ts";
import type { Steps } from "./shared-set.ts";
import type { Survey } from "./survey.ts";

/** The members of a set up to this size are tried one by one. Larger sets are cut into kinds, once for all chains. */
const FEW = 32;

/** Peers that the chains cannot tell apart. */
interface Kind extends Omit<Peer, "name"> {
  names(): string[];
}

/** What several versions of one chain do with one kind of peer. */
export interface Outcome {
  names(): string[];
  declared: LabelledPort[];
  spans: Span[];
  /** For each version: the rules that name the peer, and the spans that they allow. */
  versions: { rules: ChainRule[]; allowed: Span[] }[];
}

/** Puts each kind of peer to several versions of the chains. The peer's own policies are left aside. */
export class Comparison {
  readonly #sets: PeerSets;
  readonly #chains: Chains;

  constructor(survey: Survey) {
    this.#sets = new PeerSets(survey);
    this.#chains = new Chains(this.#sets);
  }

  /** `versionsOf` gives the policies that govern a subject in each version. */
  chainsOf(subjects: Iterable<Identity>, versionsOf: (subject: Identity) => Policy[][]): Steps<Governed[]> {
    return this.#chains.sort(subjects, versionsOf);
  }

  *outcomes(governed: Governed): Steps<Outcome[]> {
    const outcomes: Outcome[] = [];
    for (const kind of yield* this.#kinds(governed)) {
      const declared = governed.own ?? kind.declared;
      const naming = governed.books.map(({ chain }) => rulesFor(kind, chain.rules));
      const spans = spansOf(naming.flat(), declared);
      const versions = naming.map((rules) => ({ rules, allowed: allowedBy(rules, spans, declared) }));
      yield void outcomes.push({ names: kind.names, declared, spans, versions });
    }
    return outcomes;
  }

  *#kinds({ books, own }: Governed): Steps<Kind[]> {
    const sets = this.#sets;
    const matched = new Map<ChainRule, [named: Identities, inRanges: Identities]>();
    for (const book of books) {
      for (const rule of book.chain.rules) {
        const { named, some, all } = yield* sets.matchedBy(rule, book);
        matched.set(rule, [named, rule.action === "deny" ? some : all]);
      }
    }
    const rules = [...matched.keys()];
    const labels = own === null ? labelsIn(rules) : [];
    const kinds: Kind[] = [];
    const add = (sample: Identity, names: Kind["names"]): void => {
      const isIn = (rule: ChainRule): boolean => matched.get(rule)?.some((set) => set.has(sample)) ?? false;
      for (const declared of this.#chains.labelled(sample, labels)) kinds.push({ names, isIn, declared });
    };
    for (const peer of sets.outsiders(rules, books)) {
      yield void (peer && kinds.push({ ...peer, names: () => [peer.name] }));
    }

    // A group that only a range holds is told of as that range.
    const labelled = yield* this.#declaring(own === null ? labelsIn(rules.filter(({ any }) => any)) : []);
    const named = [...new Set([labelled, ...Array.from(matched.values(), ([set]) => set)])];
    const all = [labelled, ...matched.values()].flat();
    const isWide = ({ size }: Identities): boolean => size > FEW;
    const single = new Set(all.flatMap((set) => (isWide(set) ? [] : [...set])));
    for (const identity of single) {
      if (named.some((set) => set.has(identity))) yield add(identity, () => [groupName(identity)]);
    }
    const many = yield* sets.union(named.filter(isWide));
    for (const part of yield* sets.split(many, all.filter(isWide), this.#chains.byPorts(labels))) {
      for (const sample of part) {
        if (single.has(sample)) continue;
        yield add(sample, () => [...part].filter((each) => !single.has(each)).map(groupName));
        break;
      }
    }
    return kinds;
  }

  /** The groups that have one of these labels. A rule for `any` with such a label treats them unlike anyone else. */
  *#declaring(labels: string[]): Steps<Identities> {
    const sets = this.#sets;
    const parts = labels.length === 0 ? [] : yield* sets.split(sets.everyone, [], this.#chains.byPorts(labels));
    return yield* sets.union(parts.filter((part) => this.#chains.labelled(sampleOf(part), labels).flat().length > 0));
  }
}
