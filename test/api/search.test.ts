import { expect, onTestFinished, test, vi } from "vitest";
import { View } from "../../src/api/request/view.ts";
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
    "192.0.2.0/24": ["cache", "proxy"],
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

test("a node's address finds whoever has a port there, and with one of those ports only its owner", async () => {
  const at = (job, hostPort) => allocation(job, [], { ports: [{ ...ports[0], hostPort }] });
  const { get } = await served([at("a", 1), at("b", 2), at("c", 3)]);
  const found = async (q) =>
    (await get(`/v1/search?${new URLSearchParams({ q })}`)).body.allocations.map(({ job }) => job).join("");
  // A connection's source port is nobody's, and any of the three may have made it.
  const typed = [
    "192.0.2.11",
    "192.0.2.11/32",
    "192.0.2.11:2",
    "tcp://192.0.2.11:3/x 192.0.2.11.1",
    "192.0.2.11:51234",
  ];
  expect(await Promise.all(typed.map(found))).toEqual(["abc", "abc", "b", "ac", "abc"]);
});

test.each([
  ["unknown[10.70.0.7]", "api"],
  ['"ip":"10.70.0.7"', "api"],
  ["host/10.70.0.7:5432", "api"],
  ["postfix/smtpd[812]: connect from unknown[IPv6:fd00:20::7]", "api"],
  ['{"time":"12:30:45","src":"10.70.0.71:51234","dst":"[fd00:20::7]:443"}', "db", "api"],
  ["IN=eth0 OUT= MAC=02:42:ac:11:00:02 SRC=10.70.0.7 DST=110.70.0.7 LEN=60 PROTO=TCP", "api", "vm"],
  ["Deny tcp src outside:10.70.0.7/22 by std::bad_alloc in 1.300.2.1", "api"],
  ['allow={"cidr":"10.70.0.0/24"}', "db", "api"],
  [`10.70.0.71 - - [31/Jan/2026:03:12:00 +0000] "GET /db HTTP/1.1" 200 ${"word ".repeat(40)}`, "db"],
])("%s finds the holder of each address in it", async (q, ...jobs) => {
  const { get } = await served(CLUSTER);
  const { body } = await get(`/v1/search?${new URLSearchParams({ q })}`);
  expect(body.allocations.map(({ job }) => job)).toEqual(jobs);
  expect(body.ranges).toHaveLength(q.includes("/24") ? 1 : jobs.length);
});

test("text past the limits is refused", async () => {
  const { get } = await served(CLUSTER);
  const many = Array.from({ length: 101 }, (_, n) => `10.0.0.${n}`).join(",");
  expect((await get(`/v1/search?q=${many}`)).body.error.message).toContain("more than 100 addresses");
  expect((await get(`/v1/search?q=${"a".repeat(4_001)}`)).body.error.message).toContain("longer than 4000");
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
  const { get } = await served(numbered(100_000));
  const spend = stopClock();
  let [inThisTurn, most] = [0, 0];
  const { scan } = View.prototype;
  const spy = vi.spyOn(View.prototype, "scan").mockImplementation(function* () {
    for (const record of scan.call(this)) {
      if (inThisTurn++ === 0) setImmediate(() => (inThisTurn = 0));
      spend(0.002);
      most = Math.max(most, inThisTurn);
      yield record;
    }
  });
  onTestFinished(() => spy.mockRestore());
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
