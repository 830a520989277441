import { createServer } from "node:http";
import { expect, onTestFinished, test } from "vitest";
import { PolicySource } from "../../src/controller/variables/source.ts";
import { Variables } from "../../src/controller/variables/variables.ts";
import { parseEndpoint } from "../../src/http/endpoint.ts";
import { Upstream } from "../../src/http/upstream.ts";
import { until } from "../lab/until.ts";

// A stand-in for Nomad, for the faults that the real one cannot be made to show.

/** Follows `shop/db` and `other/web`. `hidden` paths are left out of the list, and `faults` answer in Nomad's place. */
async function following({ inherited = [] } = {}) {
  const nomad = {
    index: 1,
    variables: new Map([
      ["shop/db", 1],
      ["other/web", 1],
    ]),
    hidden: new Set(),
    faults: new Map(),
  };
  const server = createServer((request, response) => {
    const { pathname, searchParams } = new URL(request.url, "http://nomad");
    const key = `${searchParams.get("namespace")}/${pathname.split("/").at(-1)}`;
    const stubs = (pathname === "/v1/vars" ? [...nomad.variables] : []).flatMap(([each, ModifyIndex]) => {
      const [Namespace, name] = each.split("/");
      return nomad.hidden.has(each) ? [] : { Namespace, Path: `allocwatch/policies/${name}`, ModifyIndex };
    });
    const found = nomad.variables.has(key) && {
      CreateIndex: 1,
      ModifyIndex: nomad.variables.get(key),
      Items: { policy: "Nomad's" },
    };
    const lists = { "/v1/vars": stubs, "/v1/namespaces": [{ Name: "shop" }, { Name: "other" }] };
    const answer = lists[pathname] ?? found;
    const [status, body] =
      nomad.faults.get(key) ?? (answer ? [200, JSON.stringify(answer)] : [404, "variable not found"]);
    response.writeHead(status, { "x-nomad-index": nomad.index }).end(body);
  });
  await new Promise((resolve) => server.listen(0, "127.0.0.1", resolve));
  const endpoint = parseEndpoint(`127.0.0.1:${server.address().port}`, "test", { port: 0 });
  const upstream = new Upstream("nomad", { endpoints: [endpoint], token: undefined });

  const [held, texts, deletions] = [new Map(), new Map(), []];
  const source = new PolicySource(new Variables(upstream, "global"), {
    async found({ read, deleted }) {
      for (const { namespace, name, written } of read) texts.set(`${namespace}/${name}`, written.text);
      for (const { namespace, name, modifyIndex } of read) held.set(`${namespace}/${name}`, modifyIndex);
      for (const { namespace, name } of deleted) held.delete(`${namespace}/${name}`);
      deletions.push(...deleted);
    },
    statusChanged() {},
  });
  for (const row of inherited) source.inherit(row);
  const stop = new AbortController();
  const running = source.run(stop.signal);
  onTestFinished(async () => {
    stop.abort();
    await running;
    await upstream.close();
    server.close();
  });
  await until(() => source.listed);
  const problem = () => until(() => source.problems[0]);
  return { nomad, source, held, texts, deletions, problem };
}

test("a policy that the list leaves out, and for which a proxy answers 404, stands", async () => {
  const { nomad, held, problem } = await following();
  nomad.hidden.add("shop/db");
  nomad.faults.set("shop/db", [404, "<h1>Not Found</h1>"]);
  expect(await problem()).toMatchObject({ namespace: "shop", message: expect.stringContaining("404") });
  expect(held.has("shop/db")).toBe(true);
});

test("a policy stands when the token is denied its path alone", async () => {
  const { nomad, held, problem } = await following();
  nomad.hidden.add("shop/db");
  nomad.faults.set("shop/db", [403, "Permission denied"]);
  expect((await problem()).message).toContain("may not read");
  expect(held.has("shop/db")).toBe(true);
});

test("a Variable that cannot be read holds back no other, but does hold back a deletion that it may make up for", async () => {
  const { nomad, source, held, problem } = await following();
  nomad.faults.set("shop/renamed", [500, "cannot decrypt"]);
  nomad.variables = new Map([
    ["shop/renamed", 2],
    ["shop/cache", 2],
    ["other/web", 2],
  ]);
  nomad.index = 2;
  await problem();
  await until(() => held.get("other/web") === 2);
  expect(Object.fromEntries(held)).toEqual({ "shop/db": 1, "shop/cache": 2, "other/web": 2 });

  nomad.faults.clear();
  await until(() => source.problems.length === 0);
  expect([...held.keys()].sort()).toEqual(["other/web", "shop/cache", "shop/renamed"]);
});

test("a Variable in a namespace that cannot exist is ignored, and reported", async () => {
  const { nomad, held, problem } = await following();
  nomad.variables.set("sho*/db", 2);
  nomad.index = 2;
  expect((await problem()).message).toContain('"sho*" are ignored');
  expect([...held.keys()].sort()).toEqual(["other/web", "shop/db"]);
});

test("of a namespace with too many policies, those in force stay, and other namespaces go on", async () => {
  const { nomad, held, problem } = await following();
  for (let n = 0; n < 5_000; n++) nomad.variables.set(`shop/a${n}`, 2);
  nomad.variables.set("other/web", 2);
  nomad.index = 2;
  expect((await problem()).message).toContain("has 5001 policies, and only 2000 are read");
  await until(() => held.size === 2_001 && held.get("other/web") === 2);
  expect(held.has("shop/db")).toBe(true);
});

test.for([
  ["is the listed version", "stored", {}],
  ["has another index", "Nomad's", { modifyIndex: 2 }],
  ["has the same index, from another cluster", "Nomad's", { time: new Date(1).toISOString() }],
  ["lacks its text", "Nomad's", { text: null }],
])("when an inherited policy %s, its text is %s", async ([, wanted, { modifyIndex = 1, ...differences }]) => {
  const written = { text: "stored", time: new Date(0).toISOString(), ...differences };
  const { texts } = await following({ inherited: [{ namespace: "shop", name: "db", modifyIndex, written }] });
  expect(texts.get("shop/db")).toBe(wanted);
});

test("an inherited policy that Nomad no longer has is deleted, and its text is not taken in", async () => {
  const written = { text: "stored", time: new Date(0).toISOString() };
  const { texts, deletions } = await following({
    inherited: [{ namespace: "shop", name: "gone", modifyIndex: 1, written }],
  });
  expect([texts.has("shop/gone"), deletions]).toEqual([false, [{ namespace: "shop", name: "gone" }]]);
});

test("a restored snapshot brings its older policies back", async () => {
  const { nomad, held } = await following();
  Object.assign(nomad, { index: 9, variables: new Map([["shop/db", 9]]) });
  await until(() => held.get("shop/db") === 9 && held.size === 1);
  Object.assign(nomad, { index: 3, variables: new Map([["shop/db", 3]]) });
  await until(() => held.get("shop/db") === 3);
});
