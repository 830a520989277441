import type { Step } from "../policy/plan.ts";
import { type Policy, policyKey, type StoredPolicy } from "../policy/policy.ts";
import { Comparison } from "./comparison.ts";
import { Draft, type Edit } from "./draft.ts";
import { copyOf, interimFor } from "./interim.ts";
import type { Identity } from "./member.ts";
import type { Steps } from "./shared-set.ts";
import type { Survey } from "./survey.ts";

export interface OrderContext {
  /** Of everything, since a team's rules also name other teams' jobs. */
  survey: Survey;
  rows: ReadonlyMap<string, StoredPolicy>;
  /** Null if the text is no valid policy. */
  parse(step: Step): Policy | null;
}

/** The writes of one round concern different groups. `stuck` has the edits for which there is no safe order. */
export type Order = { rounds: Edit[][]; stuck: Edit[] };

/**
 * Nomad writes one Variable at a time. This finds an order in which every state between allows all that both the first
 * and the last do, and nothing that neither does. So a change that is broken off at any point has done no harm.
 */
export function* safeOrder(edits: Edit[], context: OrderContext): Steps<Order> {
  if (edits.length < 2) return { rounds: [edits], stuck: [] };
  const { survey, rows } = context;
  const final = yield* Draft.of(edits, survey);
  const walk = new Walk(survey, final);
  const waiting = yield* walk.take(edits);
  if (waiting.length === 0) return { rounds: walk.rounds, stuck: [] };

  const [byKey, untaken] = [new Map(edits.map((edit) => [policyKey(edit), edit])), new Set(waiting)];
  const asWritten = (policy: Policy, draft: Draft): Policy => {
    const edit = byKey.get(policyKey(policy));
    const isNew = edit !== undefined && (draft === final || !untaken.has(edit));
    return (isNew ? edit.next : rows.get(policyKey(policy))?.policy) ?? policy;
  };
  const steps = waiting.flatMap((edit) => (edit.old && edit.next?.tier ? copyOf(edit) : []));
  const [seen, ofTeams] = [new Set<Identity>(), new Set<Identity>()];
  const contested = new Set<Identity>();
  for (const edit of waiting) {
    for (const subject of final.subjectsOf(edit)) {
      (seen.has(subject) ? contested : seen).add(subject);
      if (!(edit.next ?? edit.old)?.tier) ofTeams.add(subject);
    }
    yield;
  }
  for (const subject of contested) {
    const step = ofTeams.has(subject) ? interimFor(subject, { now: walk.now, final, asWritten }) : null;
    yield void (step && steps.push(step));
  }

  const interims: Edit[] = [];
  for (const step of new Map(steps.map((each) => [policyKey(each), each])).values()) {
    const next = rows.has(policyKey(step)) ? null : context.parse(step);
    yield void (next && interims.push({ ...step, old: null, next }));
  }
  const left = new Set(yield* walk.take([...interims, ...waiting]));
  const stuck = waiting.filter((edit) => left.has(edit));
  if (stuck.length > 0) return { rounds: [], stuck };
  const removals = interims.flatMap((edit) =>
    left.has(edit) ? [] : { ...edit, old: edit.next, next: null, text: null },
  );
  return (yield* walk.take(removals)).length > 0 ? { rounds: [], stuck: waiting } : { rounds: walk.rounds, stuck: [] };
}

/** The way from the policies in force to a draft, one edit at a time. */
class Walk {
  readonly rounds: Edit[][] = [];
  readonly now: Draft;
  readonly #final: Draft;
  readonly #comparison: Comparison;
  /** The first round in which each group may be changed again. */
  readonly #freeIn = new Map<Identity, number>();

  constructor(survey: Survey, final: Draft) {
    this.now = new Draft(survey);
    this.#final = final;
    this.#comparison = new Comparison(survey);
  }

  /** Takes each edit as soon as it is safe, and gives those that never are. */
  *take(edits: Edit[]): Steps<Edit[]> {
    for (let waiting = edits; ; ) {
      const left: Edit[] = [];
      for (const edit of waiting) {
        if (yield* this.#isSafe(edit)) yield* this.#add(edit);
        else left.push(edit);
      }
      if (left.length === waiting.length) return left;
      waiting = left;
    }
  }

  *#isSafe(edit: Edit): Steps<boolean> {
    const versionsOf = (subject: Identity): Policy[][] => [
      this.now.policiesAfter(subject, edit),
      subject.policies,
      this.#final.policiesOf(subject),
    ];
    for (const governed of yield* this.#comparison.chainsOf(this.now.subjectsOf(edit), versionsOf)) {
      const [between, ...ends] = governed.books;
      if (ends.some((book) => book === between)) continue;
      for (const { spans, versions } of yield* this.#comparison.outcomes(governed)) {
        for (const span of spans) {
          const [then, first, last] = versions.map(({ allowed }) => allowed.includes(span));
          if (first === last && then !== first) return false;
        }
      }
    }
    return true;
  }

  *#add(edit: Edit): Steps {
    const subjects = [...this.now.subjectsOf(edit)];
    const round = subjects.reduce((latest, each) => Math.max(latest, this.#freeIn.get(each) ?? 0), 0);
    for (const subject of subjects) this.#freeIn.set(subject, round + 1);
    this.rounds[round] ??= [];
    this.rounds[round].push(edit);
    yield* this.now.apply(edit);
  }
}
