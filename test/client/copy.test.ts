import { expect, test } from "vitest";
import { Copy } from "../../src/client/copy.ts";
import { batch, NODE, record } from "../model/samples.ts";

// The library as it follows Redis, where it has every source's status and works out `stale` by itself.

const shop = record("a", { meta: { role: "front" } });
const db = record("b", { job: "db", node: { ...NODE, id: "n2" } });
const fresh = (...sources) => ({ stale: false, problem: null, sources });
const nomad = (fields) => ({ name: "nomad", state: "ok", nodes: [], ...fields });

function copyOf(query, freshness, errors = []) {
  const copy = new Copy(query, ({ message }) => errors.push(message));
  copy.replace(1, new Map([shop, db].map((each) => [each.id, each])));
  copy.setFreshness(freshness);
  return copy;
}

test("an empty selection by address is stale while a failing agent's node has any allocation", () => {
  const copy = copyOf({ ip: ["10.9.9.9"] }, fresh({ name: "agents", state: "failing", nodes: ["n2"] }));
  expect(copy.take()).toMatchObject({ stale: true, events: [] });
  copy.apply(batch(1, [db, null]));
  expect(copy.take()).toMatchObject({ stale: false, events: [] });
});

test("an allocation that cannot be read makes only its own job stale", () => {
  const unread = [{ id: "c", namespace: "default", job: "db", group: "web", nodeId: "n1", nodeName: "worker-1" }];
  const freshness = fresh(nomad({ state: "failing", nodes: ["n1"], unread }));
  expect(["db", "shop"].map((job) => copyOf({ job: [job] }, freshness).take().stale)).toEqual([true, false]);
});

test("a meta key that is not published throws at first, and later leaves the records standing", () => {
  const query = { "meta.role": ["front"] };
  const early = copyOf(query, fresh(nomad()));
  early.setWriterSettings({ metaKeys: [] }, 1);
  expect(() => early.take()).toThrow("--meta role");

  const errors = [];
  const copy = copyOf(query, fresh(nomad()), errors);
  copy.setWriterSettings({ metaKeys: ["role"] }, 1);
  expect(copy.take().events).toHaveLength(1);
  copy.setWriterSettings({ metaKeys: [] }, 2);
  copy.setFreshness(fresh(nomad()));
  copy.apply(batch(1, [shop, { ...shop, meta: {} }]));
  expect(copy.take()).toMatchObject({ stale: true, events: [] });
  expect([copy.take(), errors]).toEqual([null, [expect.stringContaining("--meta role")]]);
});
