import { randomUUID } from "node:crypto";
import { expect, onTestFinished, test, vi } from "vitest";
import { Rights } from "../../src/api/access/rights.ts";
import { compareText } from "../../src/model/record.ts";
import { SELECTOR_KEYS } from "../../src/model/selector-keys.ts";
import { until } from "../lab/until.ts";
import { address, record } from "../model/samples.ts";
import { stopClock } from "./clock.ts";
import { served } from "./served.ts";

const ports = [{ label: "http", hostIp: "192.0.2.10", hostPort: 20_000, port: 80 }];

test("a large snapshot is sorted, and is the records of one index though the feed moves meanwhile", async () => {
  // Half of the IDs differ only at their end.
  const id = (n) => (n % 2 === 0 ? randomUUID() : `00000000-0000-0000-0000-${String(9_999 - n).padStart(12, "0")}`);
  const records = Array.from({ length: 6_000 }, (_, n) => record(id(n)));
  const { feed, get, publish } = await served(records, { events: 100_000 });
  const sizeAt = new Map([[feed.index, records.length]]);
  let answered = false;
  const answer = get("/v1/allocations").finally(() => (answered = true));
  for (let removed = 0; !answered && removed < 1_000; await new Promise(setImmediate)) {
    sizeAt.set(publish(records[removed++].id).index, feed.records.size);
  }
  const { index, allocations } = (await answer).body;
  const ids = records.slice(-sizeAt.get(index)).map((each) => each.id);
  expect(allocations.map((each) => each.id)).toEqual(ids.sort(compareText));
});

test("readers of different large selections together visit few records in one round of the event loop", async () => {
  let visits = 0;
  const spend = stopClock();
  const matching = vi.spyOn(SELECTOR_KEYS.group, "matches").mockImplementation(() => {
    visits++;
    spend(0.001);
    return false;
  });
  onTestFinished(() => matching.mockRestore());
  const { get } = await served(Array.from({ length: 10_000 }, (_, n) => record(String(n))));
  let answered = false;
  const answers = Promise.all(Array.from({ length: 20 }, (_, n) => get(`/v1/allocations?group=g${n}`))).finally(
    () => (answered = true),
  );
  const rounds = [];
  for (visits = 0; !answered; visits = 0) {
    await new Promise(setImmediate);
    rounds.push(visits);
  }
  await answers;
  expect(rounds.reduce((sum, each) => sum + each)).toBe(200_000);
  expect(rounds.reduce((most, each) => Math.max(most, each))).toBeLessThanOrEqual(4_000);
});

test("Prometheus's targets are valid JSON whichever pieces of the answer have none", async () => {
  const withPort = new Set([600, 1_700]);
  const records = Array.from({ length: 2_200 }, (_, n) =>
    record(String(n).padStart(4, "0"), withPort.has(n) ? { ports, addresses: [address(`10.0.0.${n / 100}`)] } : {}),
  );
  const { get } = await served(records);
  expect((await get("/v1/sd/prometheus")).body.flatMap(({ targets }) => targets)).toEqual([
    "10.0.0.6:80",
    "10.0.0.17:80",
  ]);
  expect((await get("/v1/sd/prometheus?port=none")).body).toEqual([]);
});

test("one large answer too many is a 429 until another ends, and small ones go on", async () => {
  const { get, shares } = await served(Array.from({ length: 10_001 }, (_, n) => record(String(n), { job: `j${n}` })));
  const releases = Array.from({ length: 100 }, () => shares.of(Rights.ALL.shareKey).largeAnswers.take());
  expect(await get("/v1/allocations")).toMatchObject({ status: 429, body: { error: { code: "too_many_queries" } } });
  expect((await get("/v1/allocations?job=j1")).body.allocations).toHaveLength(1);
  releases[0]();
  for (const path of ["/v1/sd/prometheus?group=web", "/v1/allocations?state=running"]) {
    await until(async () => (await get(path)).status === 200);
  }
});
