import { expect, test } from "vitest";
import { Feed } from "../../src/feed/feed.ts";
import { Gaps } from "../../src/history/gaps.ts";
import { describeWith, eventually, until } from "../lab/index.ts";
import { NOMAD_OK, replica, sharedRedis } from "./rig.ts";

const describe = await describeWith("redis-server");

const STALE = { reason: "stale" };
const outline = ({ list }) => list.map(({ fromMs, toMs, reason }) => `${fromMs}-${toMs ?? ""} ${reason}`);

test("a gap runs from the last look that found all well to the next, across writers and failed retries", () => {
  const gaps = new Gaps([{ fromMs: 10, toMs: 20, reason: "stale" }], 100);
  gaps.look(null, 200);
  gaps.look(null, 300);
  gaps.look(STALE, 400);
  gaps.look(null, 500);
  gaps.look(STALE, 501);
  const next = new Gaps(gaps.list, 600);
  next.look(null, 700);
  expect(outline(next)).toEqual(["10-20 stale", "100-200 stale", "300-700 stale"]);

  const feed = new Feed({ ms: 1_000, events: 1 }, null);
  feed.setFreshness(feed.freshness, gaps.list);
  expect([15, 50, 150, 250, 900].map((timeMs) => feed.gapsDuring(timeMs).length)).toEqual([1, 0, 1, 0, 1]);
});

test("a frozen writer, and a clock that is set back, each leave a gap", () => {
  const gaps = new Gaps([], 0);
  for (const timeMs of [10, 1_000, 9_000, 9_500, 9_200]) gaps.look(null, timeMs);
  expect(outline(gaps)).toEqual(["0-10 stale", "1000-9000 stale", "9200-9500 clock"]);
});

test("a long list merges the oldest gaps of one reason, and forgets none", () => {
  const gaps = new Gaps([], 0);
  for (let timeMs = 10; timeMs < 3_000; timeMs += 10) {
    gaps.look(null, timeMs);
    gaps.look(null, timeMs + 5);
    gaps.look({ reason: "partial" }, timeMs + 6);
  }
  expect(gaps.list).toHaveLength(102);
  expect(outline(gaps).slice(0, 3)).toEqual(["0-10 stale", "15-2000 partial", "2005-2010 partial"]);
});

describe("the feed's gaps in Redis", () => {
  const redis = sharedRedis();

  test.each([
    ["with a history", undefined],
    ["without one", { ms: 0 }],
  ])("reach a standby with their reasons, %s", async (_, history) => {
    const where = redis.feed({ history });
    const [writer, standby] = [replica(where), replica(where).follow()];
    const sources = await writer.write({});
    sources.report({ all: [NOMAD_OK, { name: "agents", state: "failing", nodes: ["n1"] }] });
    const duringMs = await sources.set({ a: ["10.0.0.1"] });
    await until(() => Date.now() > duringMs);
    sources.report({ all: [NOMAD_OK] });
    await eventually(() => expect(standby.feed.gapsDuring(duringMs)).toMatchObject([{ toMs: expect.any(Number) }]));
    const [{ toMs, reason, nodes }] = standby.feed.gapsDuring(duringMs);
    expect([reason, nodes]).toEqual(["partial", [{ id: "n1", name: "worker-1" }]]);
    if (history !== undefined) return;
    const recorded = await standby.history({ fromMs: duringMs, toMs: duringMs });
    expect(recorded.gaps).toMatchObject([{ to: new Date(toMs).toISOString(), reason }]);
  });

  test("are `stale` where an earlier release stored no reason", async () => {
    const where = redis.feed();
    const writer = replica(where);
    await writer.write({});
    await writer.stop();
    await redis.admin.hset(writer.keys.meta, "outages", "[[10,20]]");
    const next = replica(where);
    await next.write();
    expect(next.feed.gapsDuring(15)).toEqual([{ fromMs: 10, toMs: 20, reason: "stale" }]);
  });
});
