import fc from "fast-check";
import { expect, test } from "vitest";
import { countOf } from "../../src/api/request/dependent-counts.ts";
import { Feed } from "../../src/feed/feed.ts";
import { selectorSchema } from "../../src/model/selector.ts";
import { DependentCount, dependents } from "../../src/model/staleness.ts";
import { address, batch, filed, NODE, record, SEEDED } from "../model/samples.ts";
import { served } from "./served.ts";

const UNREAD_ID = "dddddddd-0000-0000-0000-000000000000";
const shop = record("a", { addresses: [address("10.0.0.1")] });
const unseen = record("b", { job: "db", node: { ...NODE, id: "n2", name: "worker-2" }, addressStatus: "unobserved" });
const failing = (name, nodes = null) => ({ name, state: "failing", nodes });
const unread = (fields) => {
  const allocation = {
    id: UNREAD_ID,
    namespace: "etl",
    job: "load/dispatch-1",
    group: "g",
    nodeId: "n1",
    nodeName: "worker-1",
  };
  return { ...failing("nomad", ["n1"]), unread: [{ ...allocation, ...fields }] };
};

test.each([
  ["ip=10.9.9.9", "Consul and the agents are down", true, [failing("consul"), failing("agents")]],
  ["ip=10.9.9.9", "Consul is down", true, [failing("consul")]],
  ["ip=10.9.0.0/16", "one agent is down", true, [failing("agents", ["n2"])]],
  ["ip=10.9.9.9&job=shop", "another job's agent is down", false, [failing("agents", ["n2"])]],
  ["ip=10.9.9.9&job=shop", "Consul, which the job does not use, is down", false, [failing("consul")]],
  ["ip=10.9.9.9", "an empty node's agent is down", false, [failing("agents", ["n3"])]],
  ["health=failing", "one agent is down", true, [failing("agents", ["n2"])]],
  ["ready=false", "one agent is down", true, [failing("agents", ["n2"])]],
  ["ready=false", "Consul is down", true, [failing("consul")]],
  ["tag=x", "Consul is down", true, [failing("consul")]],
  ["service=www", "the agents are down", false, [failing("agents")]],
  ...["state=stopping", "canary=true", "datacenter=dc2", "group=x", "node=x", "job=x", "namespace=x"].map((query) => [
    query,
    "Consul and the agents are down",
    false,
    [failing("consul"), failing("agents")],
  ]),
  ...["", "namespace=etl", "job=load", "job=load/*", "node=worker-1", "ip=10.9.9.9", "service=x"].map((query) => [
    query,
    "an allocation that it could hold is unread",
    true,
    [unread()],
  ]),
  ...["namespace=default", "job=shop", "group=web", "node=n2"].map((query) => [
    query,
    "another allocation is unread",
    false,
    [unread()],
  ]),
  ["job=shop", "an allocation of an unknown job is unread", true, [unread({ job: null })]],
])("?%s while %s: stale is %s", async (query, _, stale, sources) => {
  const { get, setHealth } = await served([shop, unseen]);
  setHealth({ sources });
  expect((await get(`/v1/allocations?${query}`)).body.stale).toBe(stale);
});

test("an allocation that cannot be read is stale alone, and never a 404", async () => {
  const { get, setHealth, publish } = await served([shop]);
  setHealth({ sources: [unread()] });
  expect((await get("/v1/allocation/a")).body.stale).toBe(false);
  expect((await get("/v1/status")).body.stale).toBe(true);
  for (const path of [UNREAD_ID, "ddd", `${UNREAD_ID}/ip?wait=0`]) {
    expect(await get(`/v1/allocation/${path}`)).toMatchObject({ status: 503, body: { error: { code: "unread" } } });
  }
  publish(record(UNREAD_ID, { addresses: [address("10.0.0.2", { kind: "driver", task: "main" })] }));
  expect((await get(`/v1/allocation/${UNREAD_ID}`)).body.stale).toBe(true);
  expect((await get(`/v1/allocation/${UNREAD_ID}/ip?wait=0`)).body.error.code).toBe("stale");
});

test.each(["/v1/allocations", "/v1/events", "/v1/allocation/a"])(
  "%s answers at once if `stale` is not what the caller last saw, and otherwise when it changes",
  async (path) => {
    const { feed, get, park, setHealth } = await served([shop]);
    setHealth({ stale: true });
    expect((await get(`${path}?index=${feed.index}&wait=5m&stale=false`)).body.stale).toBe(true);
    const { answer } = await park(`${path}?index=${feed.index}&wait=5m&stale=true`);
    setHealth({ stale: false });
    expect((await answer).body.stale).toBe(false);
  },
);

test("a blocked query wakes when an allocation that it does not select makes it stale", async () => {
  const { feed, park, publish, setHealth } = await served([shop]);
  setHealth({ sources: [failing("agents", ["n2"])] });
  const { answer } = await park(`/v1/allocations?ip=10.9.9.9&index=${feed.index}&wait=5m`);
  publish(unseen);
  expect((await answer).body).toMatchObject({ stale: true, allocations: [] });
});

test("while an agent is down, a change costs no visit to the selection's other records", async () => {
  let visits = 0;
  const watched = {
    ...shop,
    get namespace() {
      visits++;
      return "default";
    },
  };
  const { feed, get, publish, setHealth } = await served([watched]);
  setHealth({ sources: [failing("agents", ["n2"])] });
  const staleNow = async () => (await get(`/v1/events?namespace=default&index=${feed.index}&wait=0`)).body.stale;
  expect(await staleNow()).toBe(false);
  visits = 0;
  publish(unseen);
  expect(await staleNow()).toBe(true);
  publish("b");
  expect(await staleNow()).toBe(false);
  expect(visits).toBe(0);
});

test("a wide selection follows which few agents are down, and visits no record on another node", async () => {
  let visits = 0;
  const meta = {
    get team() {
      visits++;
      return "a";
    },
  };
  const crowd = Array.from({ length: 3_000 }, (_, n) => record(`c${n}`, { meta }));
  const { feed, get, publish, setHealth, setMetaKeys } = await served(crowd);
  setMetaKeys("team");
  const staleNow = async () => (await get(`/v1/events?meta.team=a&index=${feed.index}&wait=0`)).body.stale;
  visits = 0;
  setHealth({ sources: [failing("agents", ["n2"])] });
  expect(await staleNow()).toBe(false);
  publish({ ...unseen, meta: { team: "a" } });
  expect(await staleNow()).toBe(true);
  setHealth({ sources: [failing("agents", ["n3"])] });
  expect(await staleNow()).toBe(false);
  publish("b");
  setHealth({ sources: [failing("agents", ["n2"])] });
  expect([await staleNow(), visits]).toEqual([false, 0]);
  setHealth({ sources: [failing("agents", ["n2", NODE.id])] });
  expect([await staleNow(), visits > 0]).toEqual([true, true]);
});

const manyNodes = Array.from({ length: 40 }, (_, n) => `n${n + 2}`);

test.each([
  ["Consul is down", failing("consul")],
  ["all agents are down", failing("agents")],
  ["many agents are down", failing("agents", manyNodes)],
])("when %s, a wide selection visits records only until one depends on that", async (job, source) => {
  let visits = 0;
  const meta = {
    get team() {
      visits++;
      return "a";
    },
  };
  // Equal records share their meta, so each case has a job of its own.
  const crowd = Array.from({ length: 3_000 }, (_, n) => ({ ...unseen, id: `c${n}`, job, meta }));
  const { feed, get, setHealth, setMetaKeys } = await served(crowd);
  setMetaKeys("team");
  visits = 0;
  setHealth({ sources: [source] });
  expect((await get(`/v1/events?meta.team=a&index=${feed.index}&wait=0`)).body.stale).toBe(true);
  expect(visits).toBeGreaterThan(0);
  expect(visits).toBeLessThan(10);
});

test("a wide selection's count agrees with a visit to every record, whatever changes and whichever nodes fail", () => {
  const crowd = Array.from({ length: 2_001 }, (_, n) => record(`c${n}`));
  const placed = fc.record({
    id: fc.constantFrom(..."abcd"),
    nodeId: fc.constantFrom("n1", "n2", "n3"),
    addressStatus: fc.constantFrom("known", "pending", null),
  });
  const nodes = fc.constantFrom(null, manyNodes, [...manyNodes.slice(1), "n1"], ["n1"], ["n2"]);
  const recordOf = ({ id, nodeId, addressStatus }) =>
    addressStatus && record(id, { addressStatus, node: { ...NODE, id: nodeId } });
  const wanted = dependents({}, "consul");
  fc.assert(
    fc.property(fc.array(placed), fc.array(fc.tuple(placed, nodes)), (first, steps) => {
      const records = new Map(first.map((each) => [each.id, recordOf(each)]));
      const present = () => [...records.values()].filter((each) => each !== null);
      const feed = new Feed({ ms: 1_000, events: 10 }, null);
      feed.replace(1, filed([...present(), ...crowd]));
      for (const [change, failingNodes] of steps) {
        feed.apply(batch(feed.index, [records.get(change.id) ?? null, recordOf(change)]));
        records.set(change.id, recordOf(change));
        const expected = present().some(
          (each) => wanted.matches(each) && (failingNodes?.includes(each.node.id) ?? true),
        );
        expect(countOf(feed, wanted, failingNodes).anyOn(failingNodes)).toBe(expected);
      }
    }),
    { ...SEEDED, numRuns: 40 },
  );
});

test("a count that follows the changes agrees with one that is made afresh", () => {
  const change = fc.record({
    id: fc.constantFrom(..."abcd"),
    job: fc.constantFrom("shop", "db", null),
    nodeId: fc.constantFrom("n1", "n2"),
    addressStatus: fc.constantFrom("known", "pending"),
  });
  fc.assert(
    fc.property(fc.array(change), fc.constantFrom("consul", "agents"), (changes, source) => {
      const wanted = dependents(selectorSchema.parse({ job: "shop", ip: "10.0.0.1" }), source);
      const records = new Map();
      const count = new DependentCount(wanted, []);
      for (const { id, job, nodeId, addressStatus } of changes) {
        const after = job && record(id, { job, addressStatus, node: { ...NODE, id: nodeId } });
        count.apply(batch(0, [records.get(id) ?? null, after]).events);
        if (after === null) records.delete(id);
        else records.set(id, after);
        const fresh = new DependentCount(wanted, records.values());
        for (const nodes of [null, ["n1"], ["n2"]]) expect(count.anyOn(nodes)).toBe(fresh.anyOn(nodes));
      }
    }),
    SEEDED,
  );
});
