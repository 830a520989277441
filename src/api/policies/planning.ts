import { isDeepStrictEqual } from "node:util";
import { Comparison } from "../../controller/comparison.ts";
import { Draft, type Edit } from "../../controller/draft.ts";
import { type Footing, Lifelines, type Route } from "../../controller/lifelines.ts";
import type { Member } from "../../controller/member.ts";
import { safeOrder } from "../../controller/order.ts";
import { Overrides } from "../../controller/overrides.ts";
import { changesIn, cutsByAudit, droppingBeside, inReadingOrder, MAX_CHANGES } from "../../controller/preview.ts";
import type { Steps } from "../../controller/shared-set.ts";
import { NamespaceUsage } from "../../policy/limits.ts";
import { type Parsed, parsePolicy } from "../../policy/parse.ts";
import { hasMistakes, type Plan, type Planned, type Step } from "../../policy/plan.ts";
import { type Mistake, type Policy, policyKey } from "../../policy/policy.ts";
import { withPlainLines } from "../../policy/yaml.ts";
import type { Surveyed } from "./surveys.ts";

/** How this replica reaches what it depends on. */
export type Ground = { footing: Footing; routes: Route[] } | undefined;

type Effect = Omit<Plan, "notPruned">;
type PlannedEdit = Edit & { planned: Planned };

/** Works out what it would do to write and delete some policies together. */
export class Planning {
  readonly #surveyed: Surveyed;
  readonly #ground: Ground;
  readonly #entries: PlannedEdit[] = [];

  constructor(surveyed: Surveyed, ground: Ground) {
    this.#surveyed = surveyed;
    this.#ground = ground;
  }

  *of(steps: Step[]): Steps<Effect> {
    const { controller, survey, whole, uncounted } = this.#surveyed;
    for (const step of steps) yield void this.#entries.push(this.#entryOf(step));
    const policies = this.#entries.map(({ planned }) => planned);
    const refusal = { policies, changes: [], warnings: [], rounds: [] };
    if (!hasMistakes({ policies })) yield* this.#check();
    if (hasMistakes({ policies })) return refusal;

    const edits = this.#entries.filter(({ old, next }) => !isDeepStrictEqual(old, next));
    const draft = yield* Draft.of(edits, survey);
    const comparison = new Comparison(survey);
    const warnings = yield* this.#checkLifelines(edits, draft);
    for (const edit of edits) edit.planned.mistakes.push(...(yield* cutsByAudit(edit, draft, comparison)));
    if (hasMistakes({ policies })) return refusal;
    const parse = (step: Step): Policy | null => this.#parse(step).policy;
    const { rounds, stuck } = yield* safeOrder(edits, { survey: whole, rows: controller.rows, parse });
    for (const { planned } of edits.filter((edit) => stuck.includes(edit))) planned.mistakes.push(noOrder(stuck));
    if (edits.length > 1) yield* this.#checkRoom(rounds.flat());
    if (hasMistakes({ policies })) return refusal;

    const future = new Map<string, { policy: Policy | null }>(controller.rows);
    for (const edit of edits) future.set(policyKey(edit), { policy: edit.next });
    const overrides = new Overrides(survey, future, (subject) => draft.policiesOf(subject));
    for (const entry of this.#entries) yield* this.#describe(entry, draft, overrides, warnings.get(entry) ?? []);
    const changes = yield* changesIn(draft, comparison);
    const edited = new Set(edits);
    const [first = [], ...later] = rounds;
    return {
      policies,
      changes: inReadingOrder(changes.slice(0, MAX_CHANGES)),
      warnings: [
        ...uncounted,
        ...(changes.length > MAX_CHANGES ? [`only ${MAX_CHANGES} changes are listed, losses first`] : []),
      ],
      // What changes no rule can be written at any time.
      rounds: [[...first, ...this.#entries.filter((entry) => !edited.has(entry))], ...later].map((round) =>
        round.map(({ namespace, name, text }) => ({ namespace, name, text })),
      ),
    };
  }

  #parse({ namespace, name, text }: Step): Omit<Parsed, "incomplete"> {
    const { controller } = this.#surveyed;
    if (text === null) return { policy: null, mistakes: [] };
    const { operatorNamespace } = controller;
    return parsePolicy(text, { namespace, name, publishes: (key) => controller.publishes(key), operatorNamespace });
  }

  #entryOf(step: Step): PlannedEdit {
    const { controller, survey } = this.#surveyed;
    const { namespace, name, text } = step;
    const row = controller.rows.get(policyKey(step));
    const { policy: next, mistakes } = this.#parse(step);
    const [old, oldText] = [row?.policy ?? null, row?.written?.text ?? null];
    const isSame = oldText === null ? isDeepStrictEqual(old, next) : withPlainLines(oldText) === text;
    const action = text === null ? "deleted" : row === undefined ? "created" : isSame ? "unchanged" : "changed";
    const planned: Planned = {
      ...survey.reach(null),
      namespace,
      name,
      action,
      modifyIndex: row?.modifyIndex ?? null,
      oldText: action === "unchanged" ? null : oldText,
      oldOwner: row?.written?.owner ?? null,
      mode: null,
      mistakes,
      droppedBy: [],
      namespaceKnown:
        controller.index.policies.namespaces.has(namespace) || survey.find({ namespace: [namespace] }).length > 0,
    };
    return { ...step, old, next, planned };
  }

  /** Finds the mistakes that only the cluster shows. */
  *#check(): Steps {
    const { survey } = this.#surveyed;
    const usages = yield* this.#usages();
    for (const entry of this.#entries)
      if (entry.next === null) usages.get(entry.namespace)?.set(policyKey(entry), null);
    for (const { old, next, planned } of this.#entries) {
      const [before, after] = [survey.resolve(old), survey.resolve(next)];
      const excess = next && usages.get(next.namespace)?.admit(next);
      if (excess) planned.mistakes.push(excess);
      else {
        for (const version of [before, after]) yield* survey.prepare(version);
        if (after !== null) planned.mistakes.push(...survey.unknownLabels(after));
      }
      yield;
    }
  }

  /** What is used now of the limits of each namespace concerned. */
  *#usages(): Steps<Map<string, NamespaceUsage>> {
    const usages = new Map(this.#entries.map(({ namespace }) => [namespace, new NamespaceUsage()]));
    for (const [key, { namespace, policy }] of [...this.#surveyed.controller.rows]) {
      yield usages.get(namespace)?.set(key, policy);
    }
    return usages;
  }

  /** The old and the new policies stand side by side for a while. One that did not fit would never be put in force. */
  *#checkRoom(writes: Edit[]): Steps {
    const usages = yield* this.#usages();
    for (const { next, ...name } of writes) {
      const usage = usages.get(name.namespace);
      const excess = next === null ? usage?.set(policyKey(name), null) : usage?.admit(next);
      if (excess) {
        const message = `change fewer at once, since for a moment they would not all fit: ${excess.message}`;
        this.#entries
          .find(({ namespace }) => namespace === name.namespace)
          ?.planned.mistakes.push({ line: null, message });
        return;
      }
      yield;
    }
  }

  /** Refuses a cluster policy that would cut the service off, and gives the warnings of any other. */
  *#checkLifelines(edits: PlannedEdit[], draft: Draft): Steps<Map<PlannedEdit, Mistake[]>> {
    const warnings = new Map<PlannedEdit, Mistake[]>();
    if (this.#ground === undefined) return warnings;
    const { footing, routes } = this.#ground;
    const { index, operatorNamespace } = this.#surveyed.controller;
    const fix = `Allow that first, leave the job out with \`except\`, or run it in the namespace ${operatorNamespace}`;
    const advised = (cuts: Mistake[], when: string): Mistake[] =>
      cuts.map(({ line, message }) => ({ line, message: `${when}${message}. ${fix}` }));
    const ends = [...(yield* new Lifelines(index, "", () => []).ends(footing, routes))];
    for (const edit of ends.length > 0 ? edits : []) {
      const subjects = draft.subjectsOf(edit);
      yield;
      if (!ends.some((end) => subjects.has(end))) continue;
      const after = ({ identity }: Member): Policy[] =>
        subjects.has(identity) ? draft.policiesOf(identity) : identity.policies;
      const lifelines = new Lifelines(index, policyKey(edit), after);
      const cuts = yield* lifelines.cut(footing, routes, "enforce");
      // A team's policy governs only that team's own jobs, so it is the team's to decide.
      if (edit.next?.tier ?? edit.old?.tier) edit.planned.mistakes.push(...advised(cuts, ""));
      const later =
        edit.next?.mode === "audit" && cuts.length === 0 ? yield* lifelines.cut(footing, routes, "audit") : [];
      warnings.set(edit, [...cuts, ...advised(later, "once it is enforced, ")]);
    }
    return warnings;
  }

  *#describe({ old, next, planned }: PlannedEdit, draft: Draft, overrides: Overrides, cuts: Mistake[]): Steps {
    const { survey } = this.#surveyed;
    const after = survey.resolve(next);
    const reach = survey.reach(after);
    yield;
    reach.warnings.push(...cuts, ...(yield* overrides.of(after, { opened: true })));
    // The nodes of the old version have rules to take away.
    const nodes = [...new Set([...reach.nodes, ...survey.reach(survey.resolve(old)).nodes])];
    const droppedBy = after?.mode === "audit" ? yield* droppingBeside(after, survey.find(after.select), draft) : [];
    yield void Object.assign(planned, reach, { nodes, mode: next?.mode ?? null, droppedBy });
  }
}

function noOrder(stuck: Edit[]): Mistake {
  const names = stuck.slice(0, 10).map(policyKey).join(", ");
  const why = "would for a moment cut what is allowed before and after, or allow what is denied before and after";
  return {
    line: null,
    message: `writing ${names} one at a time, in any order, ${why}: make the change in two smaller ones`,
  };
}
