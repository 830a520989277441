import { expect, test } from "vitest";
import { Grant } from "../../../src/api/access/grant.ts";
import { Rights } from "../../../src/api/access/rights.ts";
import { HttpError } from "../../../src/http/errors.ts";
import { until } from "../../lab/until.ts";
import { NODE, record } from "../../model/samples.ts";
import { served } from "../served.ts";

const shop = record("a1", { namespace: "shop" });
const other = record("a2", { namespace: "other", node: { ...NODE, id: "n2", name: "worker-2" } });
const grant = (namespaces, own = null) => new Grant(new Rights({ namespaces, own, equalsService: false }));
const as = (name) => ({ "x-nomad-token": name });

async function tenants(records = [shop, other]) {
  const grants = {
    all: new Grant(Rights.ALL),
    shop: grant(["shop"]),
    other: grant(["other"]),
    both: grant(["shop", "other"]),
    task: grant([], { id: "a2", namespace: "other" }),
  };
  const api = await served(records, {
    callers: { admit: async (headers) => grants[headers["x-nomad-token"] ?? "all"] },
  });
  const indexOf = async (name) => (await api.get("/v1/allocations", as(name))).index;
  return { ...api, grants, indexOf };
}

test("the same query at the same moment gives each view its own answer", async () => {
  const { get } = await tenants([shop, other, record("b", { namespace: "other" })]);
  const ids = async (name) => (await get("/v1/allocations?job=shop", as(name))).body.allocations.map(({ id }) => id);
  expect(await Promise.all(["all", "shop", "other", "task"].map(ids))).toEqual([
    ["a1", "a2", "b"],
    ["a1"],
    ["a2", "b"],
    ["a2"],
  ]);
});

test("a namespace that is named and cannot be read is a 403, and a pattern only narrows", async () => {
  const { get } = await tenants();
  for (const [name, query] of [
    ["shop", "namespace=other"],
    ["shop", "namespace=shop&namespace=absent"],
    ["task", "namespace=other"],
  ]) {
    expect((await get(`/v1/allocations?${query}`, as(name))).status).toBe(403);
  }
  expect((await get("/v1/allocations?namespace=shpo", as("shop"))).body.error.message).toContain("Did you mean shop?");
  expect((await get("/v1/allocations?namespace=*", as("shop"))).body.allocations).toEqual([shop]);
});

test("a prefix is ambiguous only among what the caller sees", async () => {
  const { get } = await tenants();
  expect((await get("/v1/allocation/a")).body.error.code).toBe("ambiguous_prefix");
  expect((await get("/v1/allocation/a", as("shop"))).body.allocation).toEqual(shop);
  expect((await get("/v1/allocation/a2", as("shop"))).status).toBe(404);
});

test("neither a change nor a failure that it cannot see wakes a query", async () => {
  const { indexOf, park, parking, publish, setHealth } = await tenants();
  const index = await indexOf("shop");
  const { answer } = await park(`/v1/events?index=${index}`, as("shop"));
  publish({ ...other, state: "stopping" });
  const unread = [{ id: "a2", namespace: "other", job: null, group: null, nodeId: null, nodeName: null }];
  setHealth({
    sources: [
      { name: "agents", state: "failing", nodes: ["n2"] },
      { name: "nomad", state: "failing", nodes: [], unread },
    ],
  });
  await until(() => parking.size === 1);
  publish("a1");
  const now = await indexOf("shop");
  expect((await answer).body).toMatchObject({
    index: now,
    stale: false,
    batches: [{ prevIndex: index, index: now, events: [{ id: "a1" }] }],
  });
});

test("an index from another view is a 410, though the feed has not moved", async () => {
  const { get, indexOf } = await tenants();
  for (const [then, now] of [
    ["shop", "both"],
    ["both", "shop"],
    ["all", "shop"],
    ["shop", "all"],
  ]) {
    const index = await indexOf(then);
    expect((await get(`/v1/events?index=${index}&wait=0`, as(then))).status).toBe(200);
    expect((await get(`/v1/events?index=${index}&wait=0`, as(now))).status).toBe(410);
    expect((await get(`/v1/allocations?index=${index}&wait=5m`, as(now))).index).toBe(await indexOf(now));
  }
});

test("when a grant lapses, its blocked queries get the reason, and its streams a reset and their end", async () => {
  const { url, grants, indexOf, park } = await tenants();
  const index = await indexOf("shop");
  const parked = [];
  for (const path of ["events", "allocations", "allocation/a1"])
    parked.push(await park(`/v1/${path}?index=${index}`, as("shop")));
  parked.push(await park("/v1/allocation/a1/ip", as("shop")));
  const stream = await fetch(`${url}/v1/events?index=${index}`, {
    headers: { ...as("shop"), accept: "text/event-stream" },
  });
  grants.shop.end(new HttpError(410, "gone", "changed"));
  for (const { answer } of parked) expect((await answer).status).toBe(410);
  expect((await stream.text()).trim().split("\n").at(-1)).toContain('"type":"reset"');
});

test("status, metrics and a 503 tell a tenant nothing of the failures of others", async () => {
  const unread = [{ id: "a2", namespace: "other", job: "j", group: "g", nodeId: "n2", nodeName: "worker-2" }];
  const sources = [
    {
      name: "nomad",
      state: "failing",
      message: "allocation a2: 500",
      nodes: ["n2"],
      unread,
      answeredAt: null,
      sharedNodeNames: ["worker-1", "worker-2"],
    },
    { name: "agents", state: "failing", message: "worker-2 is down", nodes: ["n2"], answeredAt: null },
  ];
  const [ready, starting] = [await tenants(), await tenants(null)];
  for (const { setHealth } of [ready, starting]) setHealth({ sources });
  const texts = async (name) => {
    const answers = [await ready.get("/v1/status", as(name)), await starting.get("/v1/allocations", as(name))];
    return answers.map(({ body }) => JSON.stringify(body));
  };
  for (const text of await texts("all")) expect(text).toContain("a2");
  for (const text of await texts("shop")) expect(text).not.toMatch(/a2|n2|worker-2|other/);
  expect((await ready.get("/v1/status", as("shop"))).body).toMatchObject({
    allocations: 1,
    stale: false,
    sources: [{ state: "ok", sharedNodeNames: ["worker-1"] }, { state: "failing" }],
  });
  const { body: metrics } = await ready.get("/metrics", as("shop"));
  expect(metrics).toContain('allocwatch_allocations{address_status="known"} 1\n');
  expect(metrics).not.toContain("allocwatch_events_total");
});
