import { Registry } from "prom-client";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { Agents } from "../../src/controller/agents.ts";
import { Controller } from "../../src/controller/controller.ts";
import { Enforcers } from "../../src/controller/enforcers.ts";
import { REPORTS } from "../../src/controller/reports.ts";
import { Feed } from "../../src/feed/feed.ts";
import { MemoryReports } from "../../src/feed/reports.ts";
import { served } from "../api/served.ts";
import { until } from "../lab/until.ts";
import { filed } from "../model/samples.ts";
import { servedPolicies, WRITER } from "./rig.ts";
import { DB_POLICY, enforcer, policy, REPORT, readUpdate, workload } from "./samples.ts";

const DB = policy("db", DB_POLICY.replace("{ job: api }", "{ job: api }, { job: report }"));
const RECORDS = [
  workload("db-1", 1, ["10.0.0.1"]),
  workload("api-1", 2, ["10.0.0.2"]),
  workload("report-1", 2, ["10.0.0.3"]),
  workload("shop-1", 3, ["10.0.0.4"]),
];

/** Subscribes as a node's agent does. `next` gives the next update that is not a mere heartbeat; null at the end. */
async function subscribe(rig, number, held = null) {
  const versions = Array.from(held?.sets ?? [], ([key, { version }]) => [key, version]);
  const body = JSON.stringify({ index: held?.index ?? null, versions });
  const init = { method: "POST", body, headers: { "content-type": "application/json" } };
  const reader = (await fetch(`${rig.url}/v1/node/n${number}/rules`, init)).body
    .pipeThrough(new TextDecoderStream())
    .getReader();
  let [text, last] = ["", { rules: held }];
  async function next() {
    const [lines] = /^(\{"set".*\n)*\{"index".*\n/.exec(text) ?? [];
    if (lines === undefined) {
      const { done, value } = await reader.read();
      text += value;
      return done ? null : next();
    }
    text = text.slice(lines.length);
    const before = last;
    last = readUpdate(lines, before.rules);
    return last.changes.length === 0 && last.stale === before.stale ? next() : last;
  }
  return { first: await next(), next };
}

const OF_A_SET = { set: expect.any(String), version: expect.any(String) };
const kinds = ({ changes }) => changes.map(({ set }) => set.split(":")[0]);

test("a change reaches the nodes that it concerns as a difference, and no other node", async () => {
  const rig = await servedPolicies(RECORDS, [DB]);
  const [receiver, sender, bystander] = await Promise.all([1, 2, 3].map((number) => subscribe(rig, number)));
  const before = await rig.metric("policy_rules_sent_total");
  rig.publish(workload("api-2", 2, ["10.0.0.5"]));

  expect((await receiver.next()).changes).toEqual([{ ...OF_A_SET, add: ["10.0.0.5"] }]);
  expect(kinds(await sender.next())).toEqual(["allocations", "roles"]);
  expect(await rig.metric("policy_rules_sent_total")).toBe(before + 2);
  rig.publish("shop-1");
  expect((await bystander.next()).rules.allocations).toEqual([]);
});

test("an agent that comes back gets what it has missed, or the whole set if its version is unknown", async () => {
  const rig = await servedPolicies(RECORDS, [DB]);
  const held = await rig.rulesOf(1);
  rig.publish("api-1");
  expect((await subscribe(rig, 1, held)).first.changes).toEqual([{ ...OF_A_SET, remove: ["10.0.0.2"] }]);
  for (const [key, set] of held.sets) if (key.startsWith("sources:")) set.version = "other";
  const { changes, rules } = (await subscribe(rig, 1, held)).first;
  expect([changes[0].whole, rules.texts(changes[0].set)]).toEqual([true, ["10.0.0.3"]]);
});

test("editing a rule leaves other nodes asleep, but a new `select` reaches all", async () => {
  const rig = await servedPolicies(RECORDS, [DB]);
  const [receiver, bystander] = [await subscribe(rig, 1), await subscribe(rig, 3)];
  const edited = policy("db", DB_POLICY.replace("5432", "6432"));
  rig.setPolicies(edited);
  expect(kinds(await receiver.next())).toContain("chain");
  rig.setPolicies(edited, policy("cache", "select: { job: cache }\ningress: []"));
  expect((await bystander.next()).changes).toMatchObject([
    { set: "governed", add: [expect.stringContaining("cache")] },
  ]);
});

test.each([
  [3, { remove: [expect.any(String)], add: [expect.any(String)] }, { job: "job-0" }],
  [50, { whole: true }, {}],
])(
  "a policy's write on a node of %i allocations sends their roles, and no allocation",
  async (count, change, select) => {
    const records = Array.from({ length: count }, (_, n) =>
      workload(`job-${n}-1`, 1, [`10.0.1.${n}`], { job: `job-${n}` }),
    );
    const rig = await servedPolicies(records, []);
    const node = await subscribe(rig, 1);
    rig.setPolicies(policy("closed", JSON.stringify({ select, ingress: [] })));
    const update = await node.next();
    expect(kinds(update)).not.toContain("allocations");
    expect(update.changes.find(({ set }) => set === "roles")).toMatchObject(change);
    expect(update.rules.allocations.filter(({ ingress }) => ingress !== null)).toHaveLength(select.job ? 1 : count);
  },
);

test("a node whose rules have changed and changed back is current only once it has said so", async () => {
  const rig = await servedPolicies(RECORDS, [DB]);
  const isCurrent = async () => (await rig.get("/v1/policies")).body.nodes.find(({ id }) => id === "n1").current;
  expect(await isCurrent()).toBe(true);
  rig.setPolicies(policy("db", DB_POLICY));
  rig.setPolicies(DB);
  expect(await isCurrent()).toBe(false);
  await rig.enforce(1);
  expect(await isCurrent()).toBe(true);
});

test("a question about confirmations waits for the node that is behind, and names one that stays so", async () => {
  const rig = await servedPolicies(RECORDS, [DB]);
  rig.publish(workload("api-2", 3, ["172.26.64.2"]));
  const { index, nodes } = await rig.rulesOf(1);
  await Promise.all([rig.enforce(1), rig.enforce(2)]);
  const path = `/v1/node/n1/confirmations?index=${index}`;
  expect((await rig.get(path)).body).toEqual({ behind: [nodes.find(({ id }) => id === "n3").tag] });
  await rig.enforce(3);
  expect((await rig.get(path)).body).toEqual({ behind: [] });
});

test("nodes that ask about one index wait together, and a later question gets an answer of its own", async () => {
  const rig = await servedPolicies(RECORDS, [DB]);
  rig.publish(workload("api-2", 3, ["172.26.64.2"]));
  const { index, nodes } = await rig.rulesOf(1);
  await Promise.all([rig.enforce(1), rig.enforce(2)]);
  const ask = async (node) => (await rig.get(`/v1/node/${node}/confirmations?index=${index}`)).body.behind;
  const late = [nodes.find(({ id }) => id === "n3").tag];
  expect(await Promise.all([ask("n1"), ask("n2")])).toEqual([late, late]);
  await rig.enforce(3);
  expect(await Promise.all([ask("n1"), ask("n2")])).toEqual([[], []]);
});

test("a node hears at once that the feed is stale, so that maxStale starts to count", async () => {
  const rig = await servedPolicies(RECORDS, [DB]);
  const { next } = await subscribe(rig, 1);
  rig.setStale(true);
  expect((await next()).stale).toBe(true);
});

test("a snapshot without its tables ends the streams, and never gives open rules", async () => {
  const rig = await servedPolicies(RECORDS, [DB]);
  const { next } = await subscribe(rig, 1);
  rig.feed.replace(rig.feed.index + 1, filed(rig.feed.records.values()));
  expect(await next()).toBeNull();
  expect(await rig.get("/v1/node/n1/rules")).toMatchObject({
    status: 503,
    body: { error: { code: "policies_unknown" } },
  });
});

test("a replica that is starting keeps an agent waiting for its snapshot, but not for ever", async () => {
  const writer = await servedPolicies(RECORDS, [DB]);
  const feed = new Feed({ ms: 3_600_000, events: 1_000 }, null);
  const policies = new Controller(feed, new MemoryReports(), null, new Registry());
  const stop = new AbortController();
  onTestFinished(() => stop.abort());
  void policies.run(stop.signal);
  const starting = await served(null, { feed, policies });

  const init = { method: "POST", body: "{}", headers: { "content-type": "application/json" } };
  const { error } = await (await fetch(`${starting.url}/v1/node/n1/rules`, init)).json();
  expect(error).toEqual({ code: "policies_unknown", message: expect.stringContaining("no snapshot yet") });

  const subscribed = subscribe(starting, 1);
  await until(() => starting.parking.size === 1);
  feed.replace(writer.feed.index, filed(writer.feed.records.values()), writer.feed.tables);
  expect((await subscribed).first.rules.sets).toEqual((await writer.rulesOf(1)).sets);
});

test("a silent agent's allocations keep their access, and only its later ones have none", async () => {
  const rig = await servedPolicies(RECORDS, [DB], { timeoutMs: 1 });
  await until(async () => (await rig.get("/v1/policies")).body.nodes[1].state === "silent");
  rig.publish(workload("api-2", 2, ["10.0.0.5"]));
  const [, { texts }] = [...(await rig.rulesOf(1)).sets].find(([key]) => key.startsWith("sources:"));
  expect(texts.toSorted()).toEqual(["10.0.0.2", "10.0.0.3"]);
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
    vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout", "setImmediate", "performance"] });
    const [reports, stop] = [new MemoryReports(), new AbortController()];
    onTestFinished(() => {
      stop.abort();
      vi.useRealTimers();
    });
    let table = inherited;
    let canHear = true;
    const ledger = { table: () => table, setTable: (_, rows) => (table = rows), idsOnNode: () => [], backlog: 0 };
    const agents = new Agents(reports);
    const enforcers = new Enforcers(ledger, { ...WRITER, agents, timeoutMs: 60_000, canHear: () => canHear });
    void Promise.all([agents.run(stop.signal), enforcers.run(true, stop.signal)]);
    enforcers.setNodes(new Map([1, 2].map((number) => [`n${number}`, false])));
    return {
      ledger,
      states: () => table && [...table.values()].map(({ state }) => state),
      /** These nodes report, and so many rounds of ten seconds pass. */
      async rounds(count, ...numbers) {
        canHear = numbers.length > 0;
        await vi.advanceTimersByTimeAsync(0);
        for (let round = 0; round < count; round++) {
          if (round > 0) await vi.advanceTimersByTimeAsync(10_000);
          for (const n of numbers) await reports.put(REPORTS.agent, `n${n}`, REPORT);
          await vi.advanceTimersByTimeAsync(1);
        }
      },
    };
  }

  test("is first published when all nodes have reported, so that a restart cuts no peer off", async () => {
    const { states, rounds } = intake();
    await rounds(1, 1);
    expect(states()).toBeNull();
    await rounds(1, 2);
    expect(states()).toEqual(["enforcing", "enforcing"]);
  });

  test("is not first published before the addresses that the agents have told", async () => {
    const { ledger, states, rounds } = intake();
    ledger.backlog = 100;
    await rounds(3, 1, 2);
    expect(states()).toBeNull();
    ledger.backlog = 0;
    await rounds(2, 1, 2);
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
    await rounds(6, 1);
    expect(states()).toEqual(["enforcing", "enforcing"]);
    await rounds(3, 1);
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

test("what an agent observes is refused if it cannot be read, so that the agent sends it again at once", async () => {
  const rig = await servedPolicies([], []);
  const send = (body) => rig.send("PUT", "/v1/node/n1/observed", body);
  expect(await send({})).toMatchObject({
    status: 400,
    body: { error: { message: expect.stringContaining("at index") } },
  });
  expect((await send({ index: 1, probes: [], allocations: [] })).status).toBe(200);
});
