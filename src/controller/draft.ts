import { type Policy, type PolicyName, policyKey } from "../policy/policy.ts";
import { selects } from "../protocol/policy-selector.ts";
import type { Identity } from "./member.ts";
import type { Steps } from "./shared-set.ts";
import type { Survey } from "./survey.ts";

/** One policy takes the place of another. Both are as written, and null is none. */
export interface Edit extends PolicyName {
  old: Policy | null;
  next: Policy | null;
  /** Of `next`. */
  text: string | null;
}

/** The policies that would govern each group after some edits. */
export class Draft {
  readonly #survey: Survey;
  readonly #edited = new Map<Identity, Policy[]>();

  constructor(survey: Survey) {
    this.#survey = survey;
  }

  static *of(edits: Edit[], survey: Survey): Steps<Draft> {
    const draft = new Draft(survey);
    for (const edit of edits) yield* draft.apply(edit);
    return draft;
  }

  /** Those that any edit has concerned. */
  get subjects(): Identity[] {
    return [...this.#edited.keys()];
  }

  subjectsOf({ old, next }: Edit): Set<Identity> {
    const versions = [old, next].flatMap((each) => this.#survey.resolve(each) ?? []);
    return new Set(versions.flatMap(({ select }) => this.#survey.find(select)));
  }

  policiesOf(subject: Identity): Policy[] {
    return this.#edited.get(subject) ?? subject.policies;
  }

  /** The same, with one more edit. */
  policiesAfter(subject: Identity, edit: Edit): Policy[] {
    const part = edit.next && this.#survey.partOf(edit.next, subject.namespace);
    const others = this.policiesOf(subject).filter((policy) => policyKey(policy) !== policyKey(edit));
    return part !== null && selects(part.select, subject) ? [...others, part] : others;
  }

  *apply(edit: Edit): Steps {
    for (const subject of this.subjectsOf(edit))
      yield void this.#edited.set(subject, this.policiesAfter(subject, edit));
  }
}
