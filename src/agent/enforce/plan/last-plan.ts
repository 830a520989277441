import { isDeepStrictEqual } from "node:util";
import type { Newcomer } from "../gate/newcomer.ts";
import { Memo } from "./memo.ts";
import { type KernelPlan, plan, type Situation } from "./plan.ts";

/** Plans again only when something that the plan depends on has changed. On most of a node's passes nothing has. */
export class LastPlan {
  readonly #read: Situation["identify"];
  readonly #memo = new Memo();
  #newcomers = new Map<string, Newcomer | null>();
  #last: { inputs: unknown[]; plan: KernelPlan } | null = null;

  /** `read` is asked about each newcomer until it knows it. */
  constructor(read: Situation["identify"]) {
    this.#read = read;
  }

  for(situation: Omit<Situation, "identify" | "memo">): KernelPlan {
    const { rules, unconfirmed, ownTag, namespaces, host, node, bridges } = situation;
    const inputs = [rules.sets, unconfirmed, ownTag, namespaces, host, node, bridges];
    const [known, last] = [this.#newcomers, this.#last];
    const isSame = last !== null && last.inputs[0] === rules.sets && isDeepStrictEqual(last.inputs, inputs);
    if (isSame && ![...known.values()].includes(null)) return last.plan;

    this.#newcomers = new Map();
    const identify = (id: string): Newcomer | null => {
      const newcomer = known.get(id) ?? this.#read(id);
      this.#newcomers.set(id, newcomer);
      return newcomer;
    };
    this.#last = { inputs, plan: plan({ ...situation, identify, memo: this.#memo }) };
    return this.#last.plan;
  }
}
