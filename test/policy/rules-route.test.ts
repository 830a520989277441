import { pino } from "pino";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { EnforcerIntake } from "../../src/controller/enforcer-intake.ts";
import { MemoryReports } from "../../src/feed/reports.ts";
import { nodeRulesSchema } from "../../src/protocol/node-rules.ts";
import { served } from "../api/served.ts";
import { servedPolicies } from "./rig.ts";
import { DB_POLICY, enforcer, node, policy, REPORT, workload } from "./samples.ts";

const DB = policy("db", DB_POLICY.replace("{ job: api }", "{ job: api }, { job: report }"));
const RECORDS = [
  workload("db-1", 1, ["10.0.0.1"]),
  workload("api-1", 2, ["10.0.0.2"]),
  workload("report-1", 2, ["10.0.0.3"]),
  workload("shop-1", 3, ["10.0.0.4"]),
];

async function parked(rig, number) {
  const { version, selectorsVersion } = (await rig.get(`/v1/node/n${number}/rules`)).body;
  return rig.park(`/v1/node/n${number}/rules?${new URLSearchParams({ version, selectorsVersion })}`);
}

test("a change wakes the nodes that it concerns with what has changed, and works out no other's rules", async () => {
  const rig = await servedPolicies(RECORDS, [DB]);
  const [receiver, sender, bystander] = [await parked(rig, 1), await parked(rig, 2), await parked(rig, 3)];
  const before = await rig.metric("policy_rules_planned_total");
  rig.publish(workload("api-2", 2, ["10.0.0.5"]));

  const rules = nodeRulesSchema.parse((await receiver.answer).body);
  expect(Object.values(rules.sets)).toEqual([["10.0.0.2", "10.0.0.5"], null]);
  expect([rules.selectors, rules.policies]).toEqual([undefined, undefined]);
  expect((await sender.answer).body.allocations.map(({ id, peer }) => [id, peer])).toContainEqual(["api-2", true]);
  expect(await rig.metric("policy_rules_planned_total")).toBe(before + 2);
  rig.publish("shop-1");
  expect((await bystander.answer).body.allocations).toEqual([]);
});

test("an agent that names a version which this replica did not give it gets everything", async () => {
  const rig = await servedPolicies(RECORDS, [DB]);
  const { body } = await rig.get("/v1/node/n1/rules?version=other");
  expect([Object.values(body.sets), body.policies.length]).toEqual([[["10.0.0.2"], ["10.0.0.3"]], 1]);
});

test("editing a rule leaves other nodes asleep, but a new selector reaches all", async () => {
  const rig = await servedPolicies(RECORDS, [DB]);
  const [receiver, bystander] = [await parked(rig, 1), await parked(rig, 3)];
  const edited = policy("db", DB_POLICY.replace("5432", "6432"));
  rig.setPolicies(edited);
  await receiver.answer;
  rig.setPolicies(edited, policy("cache", "select: { job: cache }\ningress: []"));
  expect((await bystander.answer).body.selectors.map(({ job }) => job)).toEqual([["cache"], ["db"]]);
});

test("a node whose rules have changed and changed back is current only once it has said so", async () => {
  const rig = await servedPolicies(RECORDS, [DB]);
  const isCurrent = async () => (await rig.get("/v1/policies")).body.nodes.find(({ id }) => id === "n1").current;
  const { index, version } = (await rig.get("/v1/node/n1/rules")).body;
  expect(await isCurrent()).toBe(true);
  rig.setPolicies(policy("db", DB_POLICY));
  rig.setPolicies(DB);
  expect(await isCurrent()).toBe(false);

  const { body } = await rig.get(`/v1/node/n1/rules?${new URLSearchParams({ index, version, wait: "10m" })}`);
  expect([body.version, body.index]).toEqual([version, rig.feed.index]);
  await rig.enforce(1);
  expect(await isCurrent()).toBe(true);
});

test("a node hears at once that the feed is stale, so that maxStale starts to count", async () => {
  const rig = await servedPolicies(RECORDS, [DB]);
  const { answer } = await parked(rig, 1);
  rig.setStale(true);
  const { stale, version } = (await answer).body;
  expect(stale).toBe(true);
  expect((await rig.get(`/v1/node/n1/rules?version=${version}&stale=false`)).body.stale).toBe(true);
});

test("a snapshot without its tables releases a parked node with a 503, never with open rules", async () => {
  const rig = await servedPolicies(RECORDS, [DB]);
  const { answer } = await parked(rig, 1);
  rig.feed.replace(rig.feed.index + 1, new Map(rig.feed.records));
  expect(await answer).toMatchObject({ status: 503, body: { error: { code: "policies_unknown" } } });
});

test("a stored policy that cannot be read makes the policies unknown", async () => {
  const rig = await servedPolicies(RECORDS, [DB]);
  rig.setPolicies({ ...DB, mode: "from a later release" });
  expect((await rig.get("/v1/node/n1/rules")).status).toBe(503);
});

test("a team can neither read a node's rules nor report for it", async () => {
  const rig = await servedPolicies(RECORDS, [DB]);
  const team = { "x-team": "default" };
  expect((await rig.get("/v1/node/n1/rules", team)).status).toBe(403);
  expect((await rig.send("PUT", "/v1/node/n1/enforcement", REPORT, team)).status).toBe(403);
});

test("without --policies, the routes say so", async () => {
  const { get } = await served();
  for (const path of ["/v1/node/n1/rules", "/v1/policies", "/v1/policies/denials"]) {
    expect(await get(path)).toMatchObject({ status: 409, body: { error: { code: "policies_off" } } });
  }
  expect((await get("/v1/status")).body.policies).toBeUndefined();
});

describe("the table of enforcers", () => {
  function intake(inherited = null) {
    vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout", "performance"] });
    const [reports, stop] = [new MemoryReports(), new AbortController()];
    onTestFinished(() => {
      stop.abort();
      vi.useRealTimers();
    });
    let table = inherited;
    const ledger = { table: () => table, setTable: (_, rows) => (table = rows) };
    const context = { reports, timeoutMs: 60_000, log: pino({ level: "silent" }), recall() {}, mayAdmit: () => true };
    const enforcers = new EnforcerIntake(ledger, context);
    void enforcers.run(true, stop.signal);
    enforcers.setNodes([1, 2].map((number) => ({ node: node(number), down: false })));
    return {
      states: () => table && [...table.values()].map(({ state }) => state),
      /** These nodes report, and so many rounds of ten seconds pass. */
      async rounds(count, ...numbers) {
        await vi.advanceTimersByTimeAsync(0);
        for (let round = 0; round < count; round++) {
          if (round > 0) await vi.advanceTimersByTimeAsync(10_000);
          for (const n of numbers)
            await reports.put("enforcer", `n${n}`, { ...enforcer(n), knocks: [], remembered: [] });
        }
      },
    };
  }

  test("is first published when all nodes have reported, so that a restart takes no peer's right", async () => {
    const { states, rounds } = intake();
    await rounds(1, 1);
    expect(states()).toBeNull();
    await rounds(1, 2);
    expect(states()).toEqual(["enforcing", "enforcing"]);
  });

  test("does not wait for ever for a node without an agent", async () => {
    const { states, rounds } = intake();
    await rounds(2, 1);
    expect(states()).toEqual(["enforcing"]);
  });

  test("marks a node that stays silent while others get through, until it reports again", async () => {
    const { states, rounds } = intake();
    await rounds(1, 1, 2);
    await rounds(7, 1);
    expect(states()).toEqual(["enforcing", "enforcing"]);
    await rounds(2, 1);
    expect(states()).toEqual(["enforcing", "silent"]);
    await rounds(1, 2);
    expect(states()).toEqual(["enforcing", "enforcing"]);
  });

  test("does not count an outage of our own, or a takeover, as silence", async () => {
    const { states, rounds } = intake(new Map([1, 2].map((number) => [`n${number}`, enforcer(number)])));
    await rounds(2, 1);
    await rounds(30);
    await rounds(2, 1);
    expect(states()).toEqual(["enforcing", "enforcing"]);
  });
});

test("a report that is not sent as JSON is told so", async () => {
  const rig = await servedPolicies([], []);
  const { status, body } = await rig.send("PUT", "/v1/node/n1/enforcement", {}, { "content-type": "text/plain" });
  expect([status, body.error.message]).toEqual([400, "the body must be a JSON object, sent as application/json"]);
});
