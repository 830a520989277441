import { get as httpGet } from "node:http";
import { expect, test, vi } from "vitest";
import { Grant } from "../../src/api/access/grant.ts";
import { Rights } from "../../src/api/access/rights.ts";
import { Shares } from "../../src/api/request/shares.ts";
import { Work } from "../../src/api/request/work.ts";
import { MemoryHistory } from "../../src/history/memory.ts";
import { HttpError } from "../../src/http/errors.ts";
import { until } from "../lab/until.ts";
import { record } from "../model/samples.ts";
import { served } from "./served.ts";

const team = (name) => new Rights({ namespaces: [name], own: null, equalsService: false });
const task = (id, namespace) => new Rights({ namespaces: [], own: { id, namespace }, equalsService: false });

/** Every request has a token of its own. `x-team` or `x-task` says what it may read; with neither, everything. */
const callers = {
  admit: async ({ "x-team": name, "x-task": id }) => new Grant(id ? task(id, "shop") : name ? team(name) : Rights.ALL),
};
const SHOP = { "x-team": "shop" };
const many = (length) => Array.from({ length }, (_, n) => record(String(n), { namespace: "shop", job: `j${n}` }));

/** A service whose searches of the history hang until `release`. */
async function withSlowHistory(options = {}) {
  const history = new MemoryHistory(Number.POSITIVE_INFINITY);
  const searches = vi.spyOn(history, "search");
  let release;
  const released = new Promise((resolve) => (release = resolve));
  searches.mockImplementation(() => released.then(() => ({ entries: [], next: null })));
  const api = await served([], { history, callers, ...options });
  return { ...api, release, started: () => searches.mock.calls.length };
}

/** Takes all of a caller's places for one kind of call. `queued` counts the calls that have come since. */
function occupy(share, kind) {
  let release;
  const released = new Promise((resolve) => (release = resolve));
  for (let n = 0; n < 4; n++) void share.enqueue(kind, () => released);
  const calls = vi.spyOn(share, "enqueue");
  return { release, queued: () => calls.mock.calls.filter(([its]) => its === kind).length };
}

/** Sends a request, and gives the function that hangs up and waits for the server to notice. */
async function leaver({ url, server }, path) {
  const arrived = new Promise((resolve) => server.once("request", (_, response) => resolve(response)));
  const request = httpGet(url + path, { headers: SHOP, agent: false }).on("error", () => {});
  const response = await arrived;
  return () => {
    request.destroy();
    return until(() => response.closed);
  };
}

test.each([
  ["tokens with the same rights", () => SHOP],
  ["tasks of one namespace", (n) => ({ "x-task": `task-${n}` })],
])("%s run 4 searches and queue 500, and get nobody else a 429", async (_, headers) => {
  const { get, release, started } = await withSlowHistory();
  const flood = Array.from({ length: 505 }, (_, n) => get("/v1/history", headers(n)));
  expect(await Promise.race(flood)).toMatchObject({ status: 429, body: { error: { code: "too_many_queries" } } });
  await until(() => started() === 4);

  const others = [get("/v1/history"), get("/v1/history", { "x-team": "bank" })];
  await until(() => started() === 6);
  for (const path of ["/v1/search", "/v1/allocations"]) expect((await get(path, headers(0))).status).toBe(200);

  release();
  const statuses = (await Promise.all([...flood, ...others])).map(({ status }) => status);
  expect(statuses.filter((status) => status !== 200)).toEqual([429]);
});

test.each([
  ["/v1/allocations", "large snapshots"],
  ["/v1/allocations?at=2020-01-01T00:00:00Z", "past records"],
  ...[
    "/v1/search",
    "/v1/selector",
    "/v1/sd/prometheus",
    "/v1/sd/traefik",
    "/v1/status",
    "/metrics",
    "/v1/policies",
    "/v1/policies/denials",
  ].map((path) => [path, path]),
  ["/v1/policies/explain?from=a&to=b&port=1", "/v1/policies/explain"],
  ["/v1/policies/suggestion?job=a&namespace=shop", "/v1/policies/suggestion"],
])("%s waits for its own caller's calls, and for no other's", async (path, kind) => {
  const { get, shares } = await served(many(10_001), { callers });
  const { release, queued } = occupy(shares.of(team("shop").shareKey), kind);
  let answered = false;
  const answer = get(path, SHOP).finally(() => (answered = true));
  await until(() => queued() === 1);
  const { status } = await get(path);
  expect((await get("/v1/allocations?job=j1", SHOP)).body.allocations).toHaveLength(1);
  expect(answered).toBe(false);
  release();
  expect([(await answer).status, status === 429]).toEqual([status, false]);
});

test("a HEAD takes one place, as a GET does", async () => {
  const { url, release, started } = await withSlowHistory();
  const answers = Array.from({ length: 5 }, () => fetch(`${url}/v1/history`, { method: "HEAD" }));
  await until(() => started() === 4);
  release();
  expect((await Promise.all(answers)).map(({ status }) => status)).toEqual(Array(5).fill(200));
});

test("a caller with 40 requests gets no more turns than a caller with one", async () => {
  const shares = new Shares();
  const order = [];
  async function request(caller) {
    const work = new Work(shares.of(caller), () => false);
    for (let step = 0; step < 10; step++) await work.turn({ first: caller === "t" }).then(() => order.push(caller));
  }
  await Promise.all([...Array.from({ length: 40 }, () => request("t")), request("o")]);
  expect(order.slice(0, 20).join("")).toBe("to".repeat(10));
});

test("a queued call is dropped when its client has left", async () => {
  const api = await withSlowHistory();
  const { release, queued } = occupy(api.shares.of(team("shop").shareKey), "/v1/history");
  const leave = await leaver(api, "/v1/history");
  await until(() => queued() === 1);
  await leave();
  release();
  api.release();
  expect([(await api.get("/v1/history", SHOP)).status, api.started()]).toEqual([200, 1]);
});

test("a queued call is refused when its token has been revoked meanwhile", async () => {
  const grant = new Grant(team("shop"));
  const api = await withSlowHistory({ callers: { admit: async () => grant } });
  const { release, queued } = occupy(api.shares.of(grant.rights.shareKey), "/v1/history");
  const answer = api.get("/v1/history");
  await until(() => queued() === 1);
  grant.end(new HttpError(401, "unauthorized", "revoked"));
  release();
  expect([(await answer).status, api.started()]).toEqual([401, 0]);
});

test("a search that is under way ends at its next turn when its client has left", async () => {
  const history = new MemoryHistory(Number.POSITIVE_INFINITY);
  let state = "not begun";
  history.search = async ({ turn }) => {
    try {
      for (state = "running"; ; ) await turn();
    } finally {
      state = "ended";
    }
  };
  const leave = await leaver(await served([], { history, callers }), "/v1/history");
  await until(() => state === "running");
  await leave();
  expect(await until(() => state === "ended")).toBe(true);
});

test("a snapshot for several requests is dropped only when all have left, and is then taken anew", async () => {
  const api = await served(many(10_001), { callers });
  const { release, queued } = occupy(api.shares.of(team("shop").shareKey), "large snapshots");
  const [shared, abandoned] = ["/v1/allocations?group=web", "/v1/allocations?state=running"];
  const leaves = [await leaver(api, shared), await leaver(api, abandoned)];
  await until(() => queued() === 2);
  const arrived = new Promise((resolve) => api.server.once("request", resolve));
  const stayer = api.get(shared, SHOP);
  await arrived;
  for (const leave of leaves) await leave();

  const copies = vi.spyOn(api.feed, "candidates");
  release();
  expect((await stayer).body.allocations).toHaveLength(10_001);
  expect(copies.mock.calls.filter(([{ query }]) => query.state)).toEqual([]);
  expect((await api.get(abandoned, SHOP)).body.allocations).toHaveLength(10_001);
});

test("a tenant blocks 5,000 queries with all of its tokens, and tenants leave room for the operator", async () => {
  const { get, park, shares, publish } = await served([], { callers });
  const path = async (headers) => `/v1/allocations?index=${(await get("/v1/allocations", headers)).index}`;
  const block = async (headers) => park(await path(headers), headers);
  const BANK = { "x-team": "bank" };

  for (let n = 1; n < 5_000; n++) shares.of(team("shop").shareKey).parked.take();
  const last = await block(SHOP);
  expect((await get(await path(SHOP), SHOP)).status).toBe(429);
  const blocked = [await block(BANK)];

  for (let n = 2; n < 40_000; n++) shares.parkedByTenants.take();
  expect((await get(await path(BANK), BANK)).status).toBe(429);
  blocked.push(await block({}));

  publish(record("a", { namespace: "shop" }));
  await last.answer;
  blocked.push(await block(SHOP));
  publish("a", record("b", { namespace: "bank" }));
  for (const { answer } of blocked) expect((await answer).status).toBe(200);
});

test("one caller's large answers leave another's alone", async () => {
  const { get, shares } = await served(many(10_001), { callers });
  for (let n = 0; n < 100; n++) shares.of(team("shop").shareKey).largeAnswers.take();
  expect([(await get("/v1/allocations", SHOP)).status, (await get("/v1/allocations")).status]).toEqual([429, 200]);
});
