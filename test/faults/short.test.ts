import { expect, onTestFinished, test } from "vitest";
import { describeWith, openLab } from "../lab/index.ts";
import { agentForging, agentHung } from "./agent-faults.ts";
import { judge } from "./checkers.ts";
import { consulGarbage } from "./consul-faults.ts";
import { allocationUnreadable } from "./item-faults.ts";
import { streamCut, tokenNarrowed } from "./nomad-faults.ts";
import { oneByOne } from "./plan.ts";
import { flushed, replyLost, unrepairable } from "./redis-faults.ts";
import { writerFrozen, writerKilled, writerStopped } from "./replica-faults.ts";
import { runFaults } from "./run.ts";

const describe = await describeWith("nomad", "consul", "redis-server", "cni", "mock_driver", "nft");

const SEED = 1;
/** Each part of the system once, by faults that need no election. Only the hung agent waits for a timeout. */
const FAULTS = [
  ...[writerKilled, writerStopped, writerFrozen],
  ...[flushed, replyLost, unrepairable],
  ...[streamCut, tokenNarrowed, allocationUnreadable],
  ...[agentForging, agentHung[0], consulGarbage],
];

describe("the short fault run", () => {
  test("keeps the nine guarantees", { timeout: 600_000 }, async () => {
    const lab = await openLab();
    onTestFinished(() => lab.close());
    const { history, failure } = await runFaults(lab, oneByOne(FAULTS, SEED), SEED);
    expect.soft(failure, `the run ended in "${history.phases.at(-1)?.name}"`).toBeNull();
    expect(judge(history)).toEqual({});
  });
});
