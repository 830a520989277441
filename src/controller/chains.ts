import { deciding } from "../policy/compile.ts";
import type { Policy } from "../policy/policy.ts";
import { Rulebook } from "../policy/rulebook.ts";
import { labelsIn } from "../policy/spans.ts";
import { DIRECTIONS, type Direction } from "../protocol/chain.ts";
import type { LabelledPort } from "../protocol/ports.ts";
import type { Identity } from "./member.ts";
import type { PeerSets, Trait } from "./peer-sets.ts";
import type { Steps } from "./shared-set.ts";
import { portsOf } from "./survey.ts";

/** Groups that have the same chain in one direction, under each of several sets of policies. */
export interface Governed {
  direction: Direction;
  subjects: Identity[];
  /** One for each set of policies. It has only the enforced rules. Sets that decide alike have the same object. */
  books: Rulebook[];
  /** In ingress, those of the subjects' ports that the rules name by label. */
  own: LabelledPort[] | null;
}

/** Sorts groups by their chains, for the time of one answer. */
export class Chains {
  readonly #sets: PeerSets;
  readonly #books = new Map<string, Rulebook>();
  readonly #ports = new Map<Identity, LabelledPort[][]>();

  constructor(sets: PeerSets) {
    this.#sets = sets;
  }

  *sort(subjects: Iterable<Identity>, policiesOf: (subject: Identity) => Policy[][]): Steps<Governed[]> {
    const alike = new Map<string, Governed>();
    for (const subject of subjects) {
      const versions = policiesOf(subject);
      for (const direction of DIRECTIONS) {
        const books = versions.map((policies) => this.#book(policies, direction));
        const labels = labelsIn(books.flatMap(({ chain }) => chain.rules));
        for (const own of direction === "ingress" ? this.labelled(subject, labels) : [null]) {
          const key = JSON.stringify([books.map((book) => this.#sets.idOf(book)), own]);
          const governed = alike.get(key) ?? { direction, subjects: [], books, own };
          alike.set(key, governed);
          if (governed.subjects.at(-1) !== subject) governed.subjects.push(subject);
        }
      }
      yield;
    }
    return [...alike.values()];
  }

  /** The ports that have these labels, in each version of a job that runs. */
  labelled(identity: Identity, labels: string[]): LabelledPort[][] {
    if (labels.length === 0) return [[]];
    const versions = this.#ports.get(identity) ?? portsOf(identity);
    this.#ports.set(identity, versions);
    return versions.map((ports) => ports.flatMap(({ label, port }) => (labels.includes(label) ? { label, port } : [])));
  }

  /** Tells apart the receivers to which these labels mean different ports. */
  byPorts(labels: string[]): Trait | undefined {
    if (labels.length === 0) return undefined;
    return { name: labels.join(), of: (identity) => JSON.stringify(this.labelled(identity, labels)) };
  }

  #book(policies: Policy[], direction: Direction): Rulebook {
    const counting = deciding(policies, direction).filter(({ mode }) => mode === "enforce");
    const key = `${direction} ${counting.map((policy) => this.#sets.idOf(policy))}`;
    const book = this.#books.get(key) ?? new Rulebook(counting, direction);
    this.#books.set(key, book);
    return book;
  }
}
