import { isDeepStrictEqual } from "node:util";
import type { Newcomer } from "../gate/newcomer.ts";
import { Memo } from "./memo.ts";
import { type KernelPlan, plan, type Situation } from "./plan.ts";

type Inputs = Omit<Situation, "identify" | "memo">;

/** Plans again only when something that the plan depends on has changed. On most of a node's passes nothing has. */
export class LastPlan {
  readonly #read: Situation["identify"];
  readonly #memo = new Memo();
  #newcomers = new Map<string, Newcomer | null>();
  #last: { inputs: Inputs; plan: KernelPlan } | null = null;

  /** `read` is asked about each newcomer until it knows it. */
  constructor(read: Situation["identify"]) {
    this.#read = read;
  }

  for(inputs: Inputs): KernelPlan {
    const [known, last] = [this.#newcomers, this.#last];
    if (last !== null && areAlike(last.inputs, inputs) && ![...known.values()].includes(null)) return last.plan;

    this.#newcomers = new Map();
    const identify = (id: string): Newcomer | null => {
      const newcomer = known.get(id) ?? this.#read(id);
      this.#newcomers.set(id, newcomer);
      return newcomer;
    };
    this.#last = { inputs, plan: plan({ ...inputs, identify, memo: this.#memo }) };
    return this.#last.plan;
  }
}

/** Rules with a new index and the same sets make the same plan. */
function areAlike({ rules: before, ...restBefore }: Inputs, { rules, ...rest }: Inputs): boolean {
  return before.sets === rules.sets && isDeepStrictEqual(restBefore, rest);
}
