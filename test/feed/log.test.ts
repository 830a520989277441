import { afterEach, expect, test, vi } from "vitest";
import { Log, RECENT_EVENTS } from "../../src/feed/log.ts";
import { batch, record } from "../model/samples.ts";

afterEach(() => vi.useRealTimers());

function fill(log, sizes, from = 1) {
  const batches = [];
  for (const size of sizes) {
    const changes = Array.from({ length: size }, (_, n) => [null, record(`${batches.length}-${n}`)]);
    batches.push(batch(batches.at(-1)?.index ?? from, ...changes));
    log.append(batches.at(-1));
  }
  return batches;
}

function readAll(log, index) {
  const batches = [];
  for (let page = log.above(index); page.length > 0; page = log.above(batches.at(-1).index)) batches.push(...page);
  return batches;
}

test("gives back every retained batch from any point, compressed or not", () => {
  const log = new Log({ ms: 3_600_000, events: RECENT_EVENTS * 2 }, 1);
  const batches = fill(
    log,
    Array.from({ length: 2_000 }, (_, n) => 1 + (n % 13)),
  );
  let events = 0;
  const first = batches.findLastIndex((each) => {
    events += each.events.length;
    return events > RECENT_EVENTS * 2;
  });
  expect(log.above(batches[first].prevIndex)).toBeNull();
  for (const from of [first, first + 1, first + 7, 1_990, 1_999]) {
    expect(JSON.stringify(readAll(log, batches[from].index))).toBe(JSON.stringify(batches.slice(from + 1)));
  }
});

test("tells how many events a reader is behind, also after older ones were dropped", () => {
  const log = new Log({ ms: 3_600_000, events: 10 }, 1);
  const batches = fill(log, [8, 4, 2, 3]);
  const behind = [1, ...batches.map(({ index }) => index)].map((index) => log.eventsAbove(index));
  expect(behind).toEqual([Number.POSITIVE_INFINITY, 9, 5, 3, 0]);
});

test("keeps the newest batch even if it alone is over the size", () => {
  const log = new Log({ ms: 3_600_000, events: 5 }, 1);
  const [first, second] = fill(log, [1, 9]);
  expect([log.above(1), log.above(first.index)]).toEqual([null, [second]]);
});

test("drops what is older than the retention, and stays resumable at its end", () => {
  vi.useFakeTimers();
  const log = new Log({ ms: 60_000, events: 100 }, 1);
  const [only] = fill(log, [1]);
  vi.advanceTimersByTime(59_000);
  expect(log.above(1)).toEqual([only]);
  vi.advanceTimersByTime(2_000);
  expect([log.above(1), log.above(only.index)]).toEqual([null, []]);
});
