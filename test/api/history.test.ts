import { expect, test } from "vitest";
import { Grant } from "../../src/api/access/grant.ts";
import { Rights } from "../../src/api/access/rights.ts";
import { StoreError } from "../../src/feed/store.ts";
import { MemoryHistory } from "../../src/history/memory.ts";
import { address, record } from "../model/samples.ts";
import { served } from "./served.ts";

const IP = "10.0.0.7";

/** Each of these has held the address for a second, one after the other. */
function historyOf(records) {
  const history = new MemoryHistory(Number.POSITIVE_INFINITY);
  const progress = { index: 1, watchedAtMs: Date.now(), notedAtMs: Date.now(), reason: null };
  for (const [n, allocation] of records.entries()) {
    const changes = [{ id: allocation.id, allocation, held: [address(IP)] }];
    if (n > 0) changes.push({ id: records[n - 1].id, allocation: null, held: [] });
    history.write({ timeMs: 1_000 * (n + 1), changes, gaps: [], progress, continues: n > 0 }, 0, 100_000);
  }
  return history;
}

const ids = ({ body }) => body.holdings.map(({ allocation }) => allocation.id);
const tenant = { admit: async () => new Grant(new Rights({ namespaces: ["shop"], own: null, equalsService: false })) };

test("a tenant gets only its own holdings, and no sign of another's in the paging", async () => {
  const history = historyOf([record("a", { namespace: "shop" }), record("b", { namespace: "bank" })]);
  const { get } = await served([], { history, callers: tenant });
  const page = await get(`/v1/history?ip=${IP}&limit=1`);
  expect([ids(page), page.body.next]).toEqual([["a"], null]);
  expect((await get("/v1/history?namespace=bank")).status).toBe(403);
});

test("addresses and times are taken as logs write them, and a whole address matches exactly", async () => {
  const { get } = await served([], { history: historyOf([record("a"), record("b")]) });
  const moment = "from=1970-01-01T01:00:01.5+01:00&to=1970-01-01T00:00:01.5Z";
  for (const ip of [`${IP}:443`, `[::ffff:${IP}]:443`, "10.0.0.0/24"]) {
    expect(ids(await get(`/v1/history?ip=${ip}&${moment}`))).toEqual(["a"]);
  }
  expect(ids(await get(`/v1/history?ip=${IP}0`))).toEqual([]);
});

test("a time in whole seconds means all of that second, and one in the future is refused", async () => {
  const history = historyOf([record("a")]);
  const changes = [{ id: "b", allocation: record("b"), held: [address("10.0.0.8")] }];
  history.write({ timeMs: 2_400, changes, gaps: [], progress: (await history.state()).progress }, 0, 100);
  const { get } = await served([], { history });
  const at = (time) => get(`/v1/history?ip=10.0.0.8&from=${time}&to=${time}`);
  expect(ids(await at("1970-01-01T00:00:02Z"))).toEqual(["b"]);
  expect(ids(await at("1970-01-01T00:00:02.000Z"))).toEqual([]);
  expect(ids(await at("1970-01-01T00:00:01Z"))).toEqual([]);
  const later = new Date(Date.now() + 3_600_000).toISOString();
  expect(await at(later)).toMatchObject({ status: 400, body: { error: { message: expect.stringMatching(/future/) } } });
  expect(ids(await get(`/v1/history?ip=10.0.0.8&to=${later}`))).toEqual(["b"]);
});

test("one node's gap is not another's, and a team is not told the node's name", async () => {
  const history = historyOf([record("a", { namespace: "shop" })]);
  const gap = { fromMs: 2_000, toMs: 3_000, reason: "partial", nodes: [{ id: "n2", name: "worker-2" }] };
  history.write({ timeMs: 3_000, changes: [], gaps: [gap], progress: (await history.state()).progress }, 0, 100);
  const nodesOfGaps = async ({ get }, query) =>
    (await get(`/v1/history?from=1970-01-01T00:00:02Z&${query}`)).body.gaps.map(({ nodes }) => nodes);
  const [operator, team] = [await served([], { history }), await served([], { history, callers: tenant })];
  for (const query of ["", "node=n2", "node=worker-*"]) expect(await nodesOfGaps(operator, query)).toEqual([gap.nodes]);
  for (const caller of [operator, team]) expect(await nodesOfGaps(caller, "node=worker-1")).toEqual([]);
  for (const query of ["", "node=x*"]) expect(await nodesOfGaps(team, query)).toEqual([undefined]);
});

test("a long history in memory is paged whole, in either order", async () => {
  const records = Array.from({ length: 12_000 }, (_, n) => record(`id-${n}`));
  const { get } = await served([], { history: historyOf(records) });
  for (const order of ["oldest", "newest"]) {
    const found = [];
    for (let after = ""; after !== null; ) {
      const page = await get(`/v1/history?order=${order}&limit=5000${after}`);
      found.push(...ids(page));
      after = page.body.next && `&after=${page.body.next}`;
    }
    expect(order === "oldest" ? found : found.reverse()).toEqual(records.map(({ id }) => id));
  }
});

test("a history that is off or unreadable says so, and never that nobody held the address", async () => {
  expect(await (await served([])).get("/v1/history")).toMatchObject({ status: 404 });

  const { get } = await served([], { history: { state: () => Promise.reject(new StoreError("Redis: refused")) } });
  expect(await get("/v1/history")).toMatchObject({ status: 503 });
});
