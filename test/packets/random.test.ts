import { afterAll, beforeAll, expect, test } from "vitest";
import { describeWith, openLab } from "../lab/index.ts";
import { describeWrong, startTrials } from "./trial.ts";

const describe = await describeWith("nomad", "cni", "containers", "nft");

describe("random sets of policies", () => {
  let lab, trials;
  beforeAll(async () => {
    lab = await openLab();
    trials = await startTrials(lab);
  });
  afterAll(() => lab?.close());

  test.for([2, 4, 5])("seed %i: every packet gets the evaluator's verdict", async (seed) => {
    const policies = trials.setOf(seed);
    const { verdicts, wrong } = await trials.attempt(policies);
    expect(wrong.map(describeWrong), JSON.stringify(policies)).toEqual([]);
    expect(verdicts).toEqual(expect.arrayContaining(["pass", "drop"]));
  });

  test("every path is open again once the last policy has gone", async () => {
    expect((await trials.attempt([])).wrong.map(describeWrong)).toEqual([]);
  });
});
