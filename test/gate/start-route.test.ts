import { expect, test } from "vitest";
import { servedPolicies } from "../policy/rig.ts";
import { DB_POLICY, policy, workload } from "../policy/samples.ts";

const DB = workload("db1", 1, ["10.0.0.1"]);

async function asking(allocation, addresses) {
  const rig = await servedPolicies([DB, workload("web1", 3, ["10.0.0.3"])], [policy("db", DB_POLICY)]);
  const ask = async () => (await rig.send("POST", "/v1/node/n2/start", { allocation, addresses })).body.missing;
  /** While the feed is stale, the service answers at once with what is missing. */
  async function missing() {
    rig.setStale(true);
    return ask().finally(() => rig.setStale(false));
  }
  return { rig, ask, missing };
}

test("a start waits for the feed, its own node and the receiver's, and for no other", async () => {
  const { rig, ask, missing } = await asking("api1", ["10.0.0.2"]);
  expect(await missing()).toBe("the feed does not have the allocation");
  rig.publish(workload("api1", 2, []));
  expect(await missing()).toBe("the feed does not have its address 10.0.0.2");
  rig.publish(workload("api1", 2, ["10.0.0.2"]), workload("web2", 3, ["10.0.0.4"]));
  expect(await missing()).toBe("node worker-2 has not confirmed its rules");
  await rig.enforce(2);
  expect(await missing()).toBe("node worker-1 has not confirmed its rules");
  const answer = ask();
  await rig.enforce(1);
  expect(await answer).toBeNull();
});

test("a sender behind its node's address waits until the receiver has admitted that node", async () => {
  const { rig, missing } = await asking("api1", ["172.26.64.2"]);
  rig.publish(workload("api1", 2, ["172.26.64.2"]));
  await rig.enforce(2);
  await rig.enforce(1, { awaited: [(await rig.rulesOf(2)).tagOf("n2")] });
  expect(await missing()).toBe("node worker-1 has not confirmed its rules");
  await rig.enforce(1);
  expect(await missing()).toBeNull();
});

test("a new receiver waits for the guard on its senders' node", async () => {
  const { rig, missing } = await asking("db2", ["10.0.0.2"]);
  rig.publish(workload("api1", 3, ["172.26.64.2"]));
  await rig.settle();
  rig.publish(workload("db2", 2, ["10.0.0.2"]));
  await rig.enforce(2);
  expect(await missing()).toBe("node worker-3 has not confirmed its rules");
  await rig.enforce(3);
  expect(await missing()).toBeNull();
});

test("a node that has stopped confirming holds up one start, and not the next", async () => {
  const { rig, ask, missing } = await asking("api1", ["10.0.0.2"]);
  rig.publish(workload("api1", 2, ["10.0.0.2"]));
  await rig.enforce(2);
  expect(await missing()).not.toBeNull();
  await ask();
  expect(await missing()).toBeNull();
});
