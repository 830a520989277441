import { madeUpPeers, type Peer } from "../policy/overlap.ts";
import type { Rulebook } from "../policy/rulebook.ts";
import type { ChainRule } from "../protocol/chain.ts";
import { AddressBook, type InRanges } from "./address-book.ts";
import { isDialled } from "./live-peers.ts";
import type { Identity } from "./member.ts";
import type { Steps } from "./shared-set.ts";
import type { Survey } from "./survey.ts";

export type Identities = ReadonlySet<Identity>;

export const NOBODY: Identities = new Set();

/** Whom one rule matches: by its selectors, and by its ranges. */
export interface Matched extends Record<keyof InRanges, Identities> {
  named: Identities;
}

/**
 * The sets of groups that rules match, for the time of one answer. The same question gives the same object, so work on
 * a large set is done once, however many chains have it.
 */
export class PeerSets {
  readonly everyone: Identities;
  readonly #survey: Survey;
  readonly #ids = new Map<object, number>();
  readonly #named = new Map<string | null, Identities>([[null, NOBODY]]);
  readonly #inRanges = new Map<string, InRanges>();
  readonly #addresses = new Map<boolean, AddressBook>();
  readonly #made = new Map<string, Identities[]>();

  constructor(survey: Survey) {
    this.#survey = survey;
    this.everyone = new Set(survey.find({ namespace: ["*"] }));
  }

  /** A number that stands for an object in a key. */
  idOf(value: object): number {
    if (!this.#ids.has(value)) this.#ids.set(value, this.#ids.size);
    return this.#ids.get(value) as number;
  }

  *matchedBy(rule: ChainRule, book: Rulebook): Steps<Matched> {
    if (!this.#named.has(rule.peers)) {
      const found = new Set<Identity>();
      for (const selector of book.selectorsOf(rule)) {
        for (const identity of this.#survey.find(selector)) found.add(identity);
        yield;
      }
      this.#named.set(rule.peers, found);
    }
    const named = this.#named.get(rule.peers) ?? NOBODY;
    if (rule.ranges.length === 0) return { named, some: NOBODY, all: NOBODY };
    const dialled = isDialled(rule, book.chain.direction);
    const key = JSON.stringify([dialled, rule.ranges]);
    const inRanges = this.#inRanges.get(key) ?? (yield* (yield* this.#addressBook(dialled)).inRanges(rule.ranges));
    this.#inRanges.set(key, inRanges);
    return { named, ...inRanges };
  }

  /** The peers of these rules that the caller cannot know as groups: other teams' jobs, and all that is no allocation. */
  *outsiders(rules: ChainRule[], books: Rulebook[]): Generator<Peer | null> {
    yield* this.#survey.outsiders.of(rules);
    const isHidden = (namespace: string): boolean => !this.#survey.seesNamespace(namespace);
    for (const peer of madeUpPeers(rules, books, isHidden)) yield { ...peer, name: `other teams' jobs (${peer.name})` };
  }

  *union(sets: Identities[]): Steps<Identities> {
    const given = sets.filter(({ size }) => size > 0);
    if (given.length < 2) return given[0] ?? NOBODY;
    const all = new Set<Identity>();
    const key = `union ${given.map((set) => this.idOf(set))}`;
    for (const set of this.#made.has(key) ? [] : given) for (const identity of set) yield void all.add(identity);
    if (!this.#made.has(key)) this.#made.set(key, [all]);
    return this.#made.get(key)?.[0] ?? NOBODY;
  }

  *intersection(a: Identities, b: Identities): Steps<Identities> {
    const [smaller, larger] = a.size <= b.size ? [a, b] : [b, a];
    const parts = yield* this.split(smaller, [larger]);
    return parts.find((part) => larger.has(sampleOf(part))) ?? NOBODY;
  }

  /** Cuts a set into parts, each of which is all inside or all outside each of the others, and alike by `trait`. */
  *split(whole: Identities, by: Identities[], trait?: Trait): Steps<Identities[]> {
    const sets = [...new Set(by)].filter((set) => set.size > 0 && set !== whole);
    if (whole.size < 2 || (sets.length === 0 && trait === undefined)) return whole.size === 0 ? [] : [whole];
    const key = JSON.stringify([[whole, ...sets].map((set) => this.idOf(set)), trait?.name]);
    const known = this.#made.get(key);
    if (known !== undefined) return known;
    const parts = new Map<string, Set<Identity>>();
    for (const identity of whole) {
      const kind = sets.map((set) => Number(set.has(identity))).join("") + (trait?.of(identity) ?? "");
      yield void parts.set(kind, (parts.get(kind) ?? new Set<Identity>()).add(identity));
    }
    const made = parts.size === 1 ? [whole] : [...parts.values()];
    this.#made.set(key, made);
    return made;
  }

  *#addressBook(dialled: boolean): Steps<AddressBook> {
    const known = this.#addresses.get(dialled);
    if (known !== undefined) return known;
    const book = new AddressBook();
    for (const identity of this.everyone) yield* book.add(identity, dialled);
    this.#addresses.set(dialled, book);
    return book;
  }
}

/** Something else that tells groups apart. Two with the same name must give the same answers. */
export interface Trait {
  name: string;
  of(identity: Identity): string;
}

/** Any one member of a set that is not empty. */
export function sampleOf(set: Identities): Identity {
  return set.values().next().value as Identity;
}
