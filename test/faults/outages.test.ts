import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { Feed } from "../../src/feed/feed.ts";
import { Outages } from "../../src/feed/outages.ts";

beforeEach(() => vi.useFakeTimers({ now: 0 }));
afterEach(() => vi.useRealTimers());

function note(outages, timeMs, stale) {
  vi.setSystemTime(timeMs);
  outages.note(stale);
}

test("an outage runs from the last fresh moment to the next, across writers and failed retries", () => {
  const outages = new Outages([[10, 20]], 100);
  note(outages, 200, false);
  note(outages, 300, false);
  note(outages, 400, true);
  note(outages, 500, false);
  note(outages, 501, true);
  expect(JSON.stringify(outages.list)).toBe("[[10,20],[100,200],[300,null]]");
  expect(new Outages(outages.list, 600).list).toEqual(outages.list);

  const feed = new Feed({ ms: 1_000, events: 1 }, null);
  feed.setFreshness(feed.freshness, outages.list);
  expect([15, 50, 150, 250, 900].map((timeMs) => feed.wasStaleAt(timeMs))).toEqual([true, false, true, false, true]);
});

test("a long list merges its oldest outages, and forgets none", () => {
  const outages = new Outages([], 0);
  for (let timeMs = 10; timeMs < 3_000; timeMs += 10) {
    note(outages, timeMs, false);
    note(outages, timeMs + 5, false);
    note(outages, timeMs + 6, true);
  }
  expect(outages.list).toHaveLength(100);
  expect(outages.list.slice(0, 2).flat()).toEqual([0, 2_010, 2_015, 2_020]);
});
