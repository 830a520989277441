import { expect, test } from "vitest";
import { record } from "../model/samples.ts";
import { served } from "./served.ts";

const records = [
  record("a", { namespace: "shop", job: "web", meta: { role: "front" } }),
  record("b", { namespace: "default", job: "database", services: [{ name: "postgres", tags: [], health: "none" }] }),
];

test("a meta key that is not published is refused, on every route that takes a selector", async () => {
  const { feed, get, setMetaKeys } = await served(records);
  setMetaKeys("role", "team_*");
  expect((await get("/v1/allocations?meta.role=fr*")).body.allocations).toEqual([records[0]]);
  expect((await get("/v1/allocations?meta.team_x=*")).body.allocations).toEqual([]);
  for (const path of ["/v1/allocations?", `/v1/events?index=${feed.index}&`, "/v1/sd/prometheus?", "/v1/selector?"]) {
    expect(await get(`${path}meta.secret=x`)).toMatchObject({
      status: 400,
      body: { error: { code: "unpublished_meta", message: expect.stringContaining("--meta secret") } },
    });
  }
});

test.each([
  ["meta=x", "unknown_parameter"],
  ["meta.=x", "unknown_parameter"],
  ["jobs=", "unknown_parameter"],
  ["meta.role=", "bad_parameter"],
  ["ready=yes", "bad_parameter"],
  ["health=ok", "bad_parameter"],
])("%s is refused", async (query, code) => {
  expect((await (await served(records)).get(`/v1/allocations?${query}`)).body.error.code).toBe(code);
});

test.each([
  ["namespace=shop", null],
  ["namespace=shpo", "no live allocation has namespace=shpo. Did you mean namespace=shop?"],
  ["namespace=Shop", "Did you mean namespace=shop?"],
  ["namespace=%22shop%22", "Did you mean namespace=shop?"],
  ["job=data", "Did you mean job=database?"],
  ["job=data.*", "Did you mean job=database?"],
  ["service=postgress", "Did you mean service=postgres?"],
  ["meta.role=frnt", "Did you mean meta.role=front?"],
  ["namespace=default,job=web", "Join keys with &, as in namespace=default&job=web"],
  ["job=web,database", "Give job once for each value"],
  ["namespace=default&job=web", "each key matches some allocation, but none matches them all"],
  ["state=stopping", "no live allocation has state=stopping"],
])("/v1/selector?%s hints %j", async (query, hint) => {
  const { body } = await (await served(records)).get(`/v1/selector?${query}`);
  expect(body).toEqual(hint === null ? { matches: 1, hint } : { matches: 0, hint: expect.stringContaining(hint) });
});

test("a blocked query is refused, and told of no removals, when a new writer stops publishing its meta key", async () => {
  const { feed, park, publish, setMetaKeys } = await served(records);
  setMetaKeys("role", "team_*");
  const { answer } = await park(`/v1/events?meta.role=front&index=${feed.index}`);
  setMetaKeys();
  publish({ ...records[0], meta: {} });
  expect((await answer).body.error.code).toBe("unpublished_meta");
});
