import { expect, onTestFinished, test, vi } from "vitest";
import { until } from "../lab/until.ts";
import { address, batch, NODE, record } from "../model/samples.ts";
import { served } from "./served.ts";

const shop = record("a");
const db = record("b", { job: "db", node: { ...NODE, id: "n2" } });
const stopping = (each) => ({ ...each, state: "stopping" });

test("is a 503 until there is a snapshot", async () => {
  const { get } = await served(null);
  for (const path of ["/v1/allocations", "/v1/allocation/a", "/v1/events?index=1", "/v1/sd/prometheus", "/readyz"]) {
    expect(await get(path)).toMatchObject({ status: 503, body: { error: { code: "not_ready" } } });
  }
});

test.each([
  ["jobs=shop", "unknown_parameter", /"jobs"/],
  ["job=", "bad_parameter", /^job is empty/],
  ["state=up", "bad_parameter", /^state must be one of/],
  ["ip=10.1", "bad_parameter", /^ip is not an IP/],
  ["index=-1", "bad_parameter", /^index must be/],
  ["wait=30", "bad_parameter", /^wait must be a duration/],
  ["at=2026-01-01T03:12:00", "bad_parameter", /^at must be .* offset/],
  ["at=2999-01-01T03:12:00Z", "bad_parameter", /future/],
])("refuses %s", async (query, code, message) => {
  const { status, body } = await (await served([shop])).get(`/v1/allocations?${query}`);
  expect({ status, ...body.error }).toEqual({ status: 400, code, message: expect.stringMatching(message) });
});

test("a blocked query sleeps through other changes, and wakes when its record goes", async () => {
  const { feed, park, parking, publish } = await served([shop, db]);
  const { answer } = await park(`/v1/allocations?job=shop&index=${feed.index}`);
  publish(stopping(db));
  expect(parking.size).toBe(1);
  const { index } = publish("a");
  expect(await answer).toEqual({ status: 200, index, body: { index, stale: false, allocations: [] } });
});

test("an older index blocks only if nothing selected has changed since, and an unknown one never", async () => {
  const { feed, get, park, publish } = await served([shop, db]);
  const first = feed.index;
  const { index } = publish(stopping(db));
  expect((await get(`/v1/allocations?job=db&index=${first}`)).index).toBe(index);
  for (const unknown of [0, index - 1 === first ? 1 : index - 1, index + 1]) {
    expect((await get(`/v1/allocations?job=shop&index=${unknown}&wait=5m`)).index).toBe(index);
  }
  const { answer } = await park(`/v1/allocations?job=shop&index=${first}`);
  publish(stopping(shop));
  expect((await answer).body.allocations).toEqual([stopping(shop)]);
});

test("a failing source wakes, as stale, only the queries that it concerns", async () => {
  const { feed, park, parking, setHealth } = await served([shop, db]);
  const [onShop, onDb] = [
    await park(`/v1/allocations?job=shop&index=${feed.index}`),
    await park(`/v1/allocations?job=db&index=${feed.index}`),
  ];
  setHealth({ sources: [{ name: "agents", state: "failing", nodes: ["n2"] }] });
  expect((await onDb.answer).body).toMatchObject({ stale: true, allocations: [db] });
  expect(parking.size).toBe(1);
  setHealth({ stale: true });
  expect((await onShop.answer).body).toMatchObject({ stale: true, allocations: [shop] });
});

test("while Consul fails, a selection by service is stale even when it is empty", async () => {
  const { get, setHealth } = await served([shop]);
  setHealth({ sources: [{ name: "consul", state: "failing", nodes: null }] });
  expect((await get("/v1/allocations?service=www")).body.stale).toBe(true);
  expect((await get("/v1/allocations?job=shop")).body.stale).toBe(false);
});

test("a replica catches up before it calls an index unknown, and is a 503 if it cannot ask", async () => {
  const archive = { above: async () => [] };
  const { feed, get, park } = await served([shop], { archive });
  const ahead = batch(feed.index, [shop, null]);
  archive.latest = async () => ahead.index;
  const { answer } = await park(`/v1/events?index=${ahead.index}&wait=0`);
  feed.apply(ahead);
  expect((await answer).body).toEqual({ index: ahead.index, stale: false, batches: [] });
  archive.latest = () => Promise.reject(new Error("Redis: refused"));
  expect((await get(`/v1/events?index=${ahead.index + 1}`)).status).toBe(503);
});

test("a long answer is whole, and is serialised once for all who are woken for it", async () => {
  const many = Array.from({ length: 1_234 }, (_, n) => record(String(n).padStart(4, "0")));
  const { feed, park, publish, metrics } = await served(many);
  const parked = [];
  for (let n = 0; n < 5; n++) parked.push(await park(`/v1/allocations?index=${feed.index}`));
  publish(shop);
  for (const { answer } of parked) expect((await answer).body.allocations).toEqual([...many, shop]);
  expect(await metrics.registry.metrics()).toContain("allocwatch_answers_serialised_total 1\n");
});

test("`at` in whole seconds gives all who held the address during that second", async () => {
  vi.useFakeTimers({ toFake: ["Date"], now: Date.parse("2026-01-31T03:12:03Z") });
  onTestFinished(() => vi.useRealTimers());
  const holding = (id) => record(id, { addresses: [address("10.0.0.1")] });
  const { get, publish } = await served([]);
  for (const [time, ...change] of [
    ["05.2", holding("a")],
    ["05.6", "a", holding("b")],
    ["07.0", "b"],
  ]) {
    vi.setSystemTime(`2026-01-31T03:12:${time}Z`);
    publish(...change);
  }
  const who = async (time) =>
    (await get(`/v1/allocations?ip=10.0.0.1&at=2026-01-31T03:12:${time}Z`)).body.allocations.map(({ id }) => id).join();
  expect(await Promise.all(["04", "05", "05.000", "06", "07"].map(who))).toEqual(["", "a,b", "", "b", ""]);
});

test("`at` gives the holder of an address then, and 410 for a time that is not remembered", async () => {
  const holder = (id) => record(id, { addresses: [address("10.0.0.1")] });
  const { feed, get, publish } = await served([holder("a")], { events: 4 });
  async function moment() {
    await until(() => Date.now() * 1000 > feed.index);
    const time = new Date();
    await until(() => Date.now() > time.getTime());
    return time.toISOString();
  }
  const who = async (time) => {
    const { status, body } = await get(`/v1/allocations?ip=10.0.0.1&at=${time}`);
    return body.allocations?.map(({ id }) => id) ?? status;
  };
  const times = [await moment()];
  for (const change of [["a"], [holder("b")], ["b", holder("c")]]) {
    publish(...change);
    times.push(await moment());
  }
  expect(await Promise.all(times.map(who))).toEqual([["a"], [], ["b"], ["c"]]);
  expect(await who(times[2].replace("Z", "+00:00"))).toEqual(["b"]);
  expect(await who("2020-01-01T00:00:00Z")).toBe(410);
  publish(db);
  expect(await Promise.all(times.slice(0, 2).map(who))).toEqual([410, []]);
});
