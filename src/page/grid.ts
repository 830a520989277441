// Arranges the matrix and the denials for drawing: a row for each receiver, and a column for each sender.

import type { NamedDenial, Party } from "../policy/answers.ts";
import type { Matrix, MatrixJob } from "../policy/matrix.ts";
import { type Cell, rowsOf } from "../policy/matrix-cells.ts";
import { MultiMap } from "../util/multimap.ts";

/** The end that stands for all that is no job of the matrix. A job's name has a slash, so none is called this. */
export const OUTSIDE = "outside";
/** Up to this many senders that are alike are drawn one by one. */
const FEW = 12;

export interface End {
  /** As namespace/job.group, which `explain` takes. */
  key: string;
  /** Without the group where the job has only one. */
  label: string;
  namespace: string | null;
  /** Undefined for the outside, and for a job that is known only from a denial. */
  job: MatrixJob | undefined;
}

export interface Crossing {
  /** Null: denied. Undefined: one end is no longer registered. */
  allowed: Cell | null | undefined;
  /** Where one end is the outside, who of that. */
  outsiders: Matrix["outside"];
  denials: NamedDenial[];
}

export class Grid {
  /** By name, with the outside last. */
  readonly ends: End[];
  readonly #positions = new Map<string, number>();
  readonly #sendersOf: (to: number) => Map<number, Cell>;
  readonly #rows = new Map<number, Map<number, Cell>>();
  readonly #outside = new MultiMap<Matrix["outside"][number]>();
  readonly #denials = new MultiMap<NamedDenial>();
  readonly #denying = new Set<string>();

  constructor(matrix: Matrix, denials: NamedDenial[]) {
    const { jobs, sets, links, outside } = matrix;
    this.#sendersOf = rowsOf({ ...matrix, links: links.map((link) => ({ ...link, from: link.to, to: link.from })) });
    const groups = new MultiMap<string>();
    for (const [position, job] of jobs.entries()) {
      this.#positions.set(keyOf(job), position);
      groups.add(`${job.namespace}/${job.job}`, job.group);
    }
    for (const entry of outside) {
      for (const position of sets[entry.jobs] ?? []) this.#outside.add(`${entry.direction} ${position}`, entry);
    }
    const endOf = (name: Pick<MatrixJob, "namespace" | "job" | "group">, job?: MatrixJob): End => {
      const hasOthers = [...groups.get(`${name.namespace}/${name.job}`)].some((group) => group !== name.group);
      return {
        key: keyOf(name),
        label: hasOthers ? `${name.job}.${name.group}` : name.job,
        namespace: name.namespace,
        job,
      };
    };
    const ends = new Map(jobs.map((job) => [keyOf(job), endOf(job, job)]));
    const place = ({ allocation }: Party): string => {
      if (allocation === null) return OUTSIDE;
      const end = endOf({ ...allocation, job: allocation.parentJob ?? allocation.job });
      if (!ends.has(end.key)) ends.set(end.key, end);
      return end.key;
    };
    for (const denial of denials) {
      const [from, to] = [place(denial.from), place(denial.to)];
      this.#denials.add(JSON.stringify([from, to]), denial);
      this.#denying.add(to);
    }
    const { compare } = new Intl.Collator("en", { numeric: true });
    this.ends = [...ends.values()].sort((a, b) => compare(a.key, b.key));
    this.ends.push({ key: OUTSIDE, label: "outside", namespace: null, job: undefined });
  }

  hasDenials({ key }: End): boolean {
    return this.#denying.has(key);
  }

  at(from: End, to: End): Crossing {
    const denials = [...this.#denials.get(JSON.stringify([from.key, to.key]))];
    const [sender, receiver] = [this.#positions.get(from.key), this.#positions.get(to.key)];
    if (sender !== undefined && receiver !== undefined) {
      const row = this.#rows.get(receiver) ?? this.#sendersOf(receiver);
      this.#rows.set(receiver, row);
      return { allowed: row.get(sender) ?? null, outsiders: [], denials };
    }
    const [job, other, direction] = sender === undefined ? [receiver, from, "ingress"] : [sender, to, "egress"];
    if (job === undefined || other.key !== OUTSIDE) return { allowed: undefined, outsiders: [], denials };
    const outsiders = [...this.#outside.get(`${direction} ${job}`)];
    if (outsiders.length === 0) return { allowed: null, outsiders, denials };
    const ports = outsiders.some((each) => each.ports === null)
      ? null
      : [...new Set(outsiders.flatMap((each) => each.ports ?? []))];
    const partly = !outsiders.some((each) => each.peer === "anyone else" && String(each.ports) === String(ports));
    return { allowed: { ports, partly }, outsiders, denials };
  }

  /**
   * The columns for these rows, each with the senders that it stands for. Most jobs are nothing special to a few
   * receivers, so of each set of senders that are alike there, all share a column once they are more than a few.
   */
  columns(senders: End[], receivers: End[]): End[][] {
    const alike = new MultiMap<End>();
    for (const from of senders) {
      const crossings = receivers.map((to) => this.at(from, to));
      const isSpecial = from.key === OUTSIDE || crossings.some(({ denials }) => denials.length > 0);
      alike.add(isSpecial ? from.key : JSON.stringify(crossings.map(({ allowed }) => allowed)), from);
    }
    const sets = Array.from(alike.keys(), (key) => [...alike.get(key)]);
    const shared = sets.filter((set) => set.length > FEW);
    const sharing = new Set(shared.flat());
    const [jobs, outside] = [
      senders.filter(({ key }) => key !== OUTSIDE),
      senders.filter(({ key }) => key === OUTSIDE),
    ];
    return [...jobs.filter((end) => !sharing.has(end)).map((end) => [end]), ...shared, ...outside.map((end) => [end])];
  }
}

function keyOf({ namespace, job, group }: Pick<MatrixJob, "namespace" | "job" | "group">): string {
  return `${namespace}/${job}.${group}`;
}
