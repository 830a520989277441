import { expect, test } from "vitest";
import { address, NODE } from "../model/samples.ts";
import { allocation, numbered } from "../page/records.ts";
import { stopClock } from "./clock.ts";
import { served } from "./served.ts";

const ports = [{ label: "http", hostIp: "192.0.2.11", hostPort: 24_000, port: 80 }];
const CLUSTER = [
  allocation("api", ["10.70.0.7", "fd00:20::7"]),
  allocation("blind", [], { addressStatus: "unobserved", network: null }),
  allocation("cache", [address("172.26.64.2", { scope: "node" })], { network: "bridge", ports }),
  allocation("db", ["10.70.0.71"], { namespace: "Storage", state: "stopping" }),
  allocation("proxy", [], { addressStatus: "host", network: null }),
  allocation("vm", [address("110.70.0.7", { conflict: true })], { node: { ...NODE, id: "f00d", name: "big-2" } }),
];

test("words find what they name, and nothing else", async () => {
  const { get } = await served(CLUSTER);
  const expected = {
    "10.70.0.7": ["api"],
    "10.70.0.7, 110.70.0.7": ["api", "vm"],
    "10.70.0.0/24": ["db", "api"],
    "10.70.0.0/24 storage": ["db"],
    "10.70.0.": ["db", "api"],
    "FD00:20:": ["api"],
    "192.0.2.10": ["proxy"],
    "192.0.2.11:24000": ["cache"],
    "192.0.2.0/24": ["proxy"],
    "  BRIDGE ": ["cache"],
    stopping: ["db"],
    conflict: ["vm"],
    "big-2": ["vm"],
    f00d: ["vm"],
    "api.web[0]": ["api"],
    [CLUSTER[1].id.slice(0, 8).toUpperCase()]: ["blind"],
    [CLUSTER[1].id.slice(0, 3)]: [],
    ".*": [],
  };
  const found = {};
  for (const q of Object.keys(expected)) {
    found[q] = (await get(`/v1/search?${new URLSearchParams({ q })}`)).body.allocations.map(({ job }) => job);
  }
  expect(found).toEqual(expected);
});

test("the counts cover every filter, whichever is shown", async () => {
  const { get } = await served(CLUSTER);
  const { body } = await get("/v1/search?show=unknown");
  expect(body).toMatchObject({ counts: { all: 6, conflicts: 1, unknown: 1 }, allocations: [{ job: "blind" }] });
});

test("pages give each record once and in order, both ways, though records before them go", async () => {
  const records = numbered(450);
  const { get, publish } = await served(records.toSorted((a, b) => (a.id < b.id ? 1 : -1)));
  const pages = [(await get("/v1/search")).body];
  while (pages.at(-1).next !== null) pages.push((await get(`/v1/search?after=${pages.at(-1).next}`)).body);
  expect(pages.flatMap(({ allocations }) => allocations)).toEqual(records);
  expect(pages.map(({ offset }) => offset)).toEqual([0, 100, 200, 300, 400]);
  expect(pages[0].previous).toBeNull();
  for (const n of [1, 4]) expect((await get(`/v1/search?before=${pages[n].previous}`)).body).toEqual(pages[n - 1]);

  publish("id5", "id99");
  const { body } = await get(`/v1/search?after=${pages[0].next}`);
  expect(body).toMatchObject({ offset: 98, allocations: pages[1].allocations });
});

test("a search of 100,000 records lets other work run after each 2 ms", async () => {
  const records = numbered(100_000);
  const spend = stopClock();
  let [inThisTurn, most, counting] = [0, 0, false];
  for (const record of records) {
    const { addressStatus } = record;
    Object.defineProperty(record, "addressStatus", {
      get() {
        if (counting && inThisTurn++ === 0) setImmediate(() => (inThisTurn = 0));
        spend(0.002);
        most = Math.max(most, inThisTurn);
        return addressStatus;
      },
    });
  }
  const { get } = await served(records);
  counting = true;
  expect((await get("/v1/search?q=10.1.134.159")).body.allocations).toMatchObject([{ id: "id99999" }]);
  expect(most).toBeGreaterThan(0);
  expect(most).toBeLessThan(1_100);
});

test.each([
  ["q=010.70.0.7", "octal"],
  ["q=10.70.0.0/33", "prefix length"],
  [`q=${"a+".repeat(21)}`, "more than 20 words"],
  ["show=some", "must be one of all, conflicts, unknown"],
  ["after=7", "of an earlier answer"],
])("%s is refused, with the cause", async (query, cause) => {
  const { get } = await served(CLUSTER);
  const { status, body } = await get(`/v1/search?${query}`);
  expect([status, body.error.message]).toEqual([400, expect.stringContaining(cause)]);
});
