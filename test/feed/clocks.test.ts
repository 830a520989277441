import { afterEach, expect, test, vi } from "vitest";
import { Rights } from "../../src/api/access/rights.ts";
import { recordsAt } from "../../src/api/request/records-at.ts";
import { selection } from "../../src/api/request/selection.ts";
import { Shares } from "../../src/api/request/shares.ts";
import { Work } from "../../src/api/request/work.ts";
import { idOf } from "../../src/model/packed-record.ts";
import { Clock } from "../../src/watcher/clock.ts";
import { describeWith, until } from "../lab/index.ts";
import { replica, sharedRedis } from "./rig.ts";

const describe = await describeWith("redis-server");

const IP = "10.0.0.7";
const HOUR_MS = 3_600_000;
const realNow = Date.now;
const jump = (byMs) => vi.spyOn(Date, "now").mockImplementation(() => realNow() + byMs);

afterEach(() => {
  vi.restoreAllMocks();
  vi.useRealTimers();
});

test("the writer's clock runs on through a jump, and follows one that lasts", () => {
  vi.useFakeTimers({ now: 100 * HOUR_MS });
  const clock = new Clock(null);
  vi.setSystemTime(50 * HOUR_MS);
  expect([clock.now(), clock.jumped]).toEqual([100 * HOUR_MS, true]);
  vi.advanceTimersByTime(59_000);
  expect(clock.now()).toBe(100 * HOUR_MS + 59_000);
  vi.advanceTimersByTime(2_000);
  expect([clock.now(), clock.jumped]).toEqual([Date.now(), false]);
});

test("it does not go back by the little that two replicas' clocks differ", () => {
  vi.useFakeTimers({ now: HOUR_MS });
  expect(new Clock(HOUR_MS + 300).now()).toBe(HOUR_MS + 300);
});

describe("the service's clock", () => {
  const redis = sharedRedis();

  /** A time after every change so far, and before the next. */
  async function moment() {
    const from = realNow() + 5;
    await until(() => realNow() > from + 5);
    return from;
  }

  /** What the log and the history each say of the holder, with a question mark if they are not sure. */
  async function holderAt(reader, timeMs) {
    const { allocations, stale } = await recordsAt(
      reader.feed,
      selection({ ip: [IP] }, Rights.ALL),
      { from: new Date(timeMs), to: new Date(timeMs) },
      new Work(new Shares().of("all"), () => false),
    );
    const { holdings, gaps } = await reader.history({ fromMs: timeMs, toMs: timeMs, ips: [IP] });
    return [
      allocations.map(idOf).join() + (stale ? "?" : ""),
      holdings.map(({ allocation }) => allocation.id).join() + (gaps.length > 0 ? "?" : ""),
    ];
  }

  test.each([
    ["memory", 1],
    ["memory", -1],
    ["memory", 48],
    ["Redis", 1],
    ["Redis", -1],
    ["Redis", 48],
  ])("in %s jumps by %i hours for one change, and nothing is wrong or lost", async (kind, hours) => {
    const where = kind === "Redis" ? redis.feed() : {};
    const writer = replica(where);
    const sources = await writer.write({});
    await sources.set({ a: [IP] });
    const before = await moment();
    // An outage counts from the last look before it, so there has to be one after that moment.
    await sources.set({ other: ["10.0.0.8"] });
    jump(hours * HOUR_MS);
    await sources.set({ a: null, b: [IP] });
    const during = await moment();
    jump(0);
    await sources.set({ b: null, c: [IP] });
    const after = await moment();
    await sources.set({ other: null });

    let reader = writer;
    if (kind === "Redis") {
      await writer.stop();
      reader = replica(where);
      await reader.write();
    }
    expect(await Promise.all([before, during, after].map((timeMs) => holderAt(reader, timeMs)))).toEqual([
      ["a", "a"],
      ["b?", "b?"],
      ["c", "c"],
    ]);
  });

  test.each([-1, 48, 24 * 365])(
    "is out by %i hours for one writer's term: none is blamed, none lost",
    async (hours) => {
      const where = redis.feed();
      const [first, wrong, last] = [replica(where), replica(where), replica(where)];
      const sources = await first.write({});
      await sources.set({ a: [IP] });
      await sources.set({ a: null, b: [IP] });
      await first.stop();
      jump(hours * HOUR_MS);
      await wrong.write({ c: [IP] });
      await wrong.stop();
      const during = await moment();
      jump(0);
      await (await last.write({ d: [IP] })).set({ other: ["10.0.0.8"] });

      expect(await holderAt(last, during)).toEqual([expect.stringMatching(/\?$/), expect.stringMatching(/\?$/)]);
      expect(await redis.admin.xlen(last.keys.log)).toBe(5);
      expect((await last.history({ ips: [IP] })).holdings).toHaveLength(4);
    },
  );
});
