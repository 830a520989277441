import { expect, test } from "vitest";
import { pause } from "../../src/loop/pause.ts";
import { WorkQueue } from "../../src/loop/work-queue.ts";
import { busy, gate, pass, runOnFakeClock } from "./clock.ts";

function started(concurrency = 2) {
  const queue = new WorkQueue(concurrency);
  const log = [];
  runOnFakeClock((signal) => queue.run(signal));
  const add = (key, run = async () => {}, priority = 0) =>
    queue.add(key, {
      priority,
      run: (signal) => {
        log.push(key);
        return run(signal);
      },
      failed: (error) => log.push(`${key} failed: ${error.message}`),
    });
  return { queue, log, add };
}

const failing = (times, error = () => new Error("500")) => {
  let left = times;
  return async () => {
    if (left-- > 0) throw error();
  };
};

test("a key that is added twice runs once", async () => {
  const { log, add } = started();
  for (const key of ["a", "b", "a"]) add(key);
  await pass(10_000);
  expect(log).toEqual(["a", "b"]);
});

test("a long backlog is taken only as fast as it runs, and all of it runs", async () => {
  const { queue } = started();
  const { opened, open } = gate();
  const counts = { taken: 0, ran: 0 };
  function* backlog() {
    while (counts.taken < 5_000) yield [`key ${counts.taken++}`, { run: () => opened.then(() => counts.ran++) }];
  }
  void queue.addAll(backlog());
  await pass(1_000);
  expect(counts.taken).toBeLessThan(1_000);
  open();
  await pass(1_000);
  expect(counts).toEqual({ taken: 5_000, ran: 5_000 });
});

test("a backlog does not wait for the retries of hundreds of keys that hang", async () => {
  const { queue, add } = started();
  const hang = async (signal) => {
    await pause(100, signal);
    throw new Error("no answer");
  };
  for (let n = 0; n < 500; n++) add(`bad ${n}`, hang);
  await pass(30_000);
  let ran = 0;
  void queue.addAll(Array.from({ length: 1_000 }, (_, n) => [`key ${n}`, { run: async () => ran++ }]));
  await pass(1_000);
  expect(ran).toBe(1_000);
});

test("a key that is added while it runs runs again, but not beside itself", async () => {
  const { log, add } = started();
  const { opened, open } = gate();
  add("a", () => opened);
  await pass(1);
  add("a");
  add("a");
  await pass(1_000);
  expect(log).toEqual(["a"]);
  open();
  await pass(1_000);
  expect(log).toEqual(["a", "a"]);
});

test("a key that fails is retried alone, until it works", async () => {
  const { log, add } = started();
  add("bad", failing(2));
  add("good");
  await pass(60_000);
  expect(log.filter((line) => line !== "good")).toEqual(["bad", "bad failed: 500", "bad", "bad failed: 500", "bad"]);
  expect(log.filter((line) => line === "good")).toHaveLength(1);
});

test("retries slow down to one in about three seconds", async () => {
  const { log, add } = started();
  add("bad", failing(Number.POSITIVE_INFINITY));
  await pass(10_000);
  log.length = 0;
  await pass(30_000);
  const tries = log.filter((line) => line === "bad").length;
  expect(tries).toBeGreaterThanOrEqual(10);
  expect(tries).toBeLessThanOrEqual(14);
});

test("a dropped key is neither retried nor reported", async () => {
  const { queue, log, add } = started();
  const { opened, open } = gate();
  add("a", () => opened.then(failing(1)));
  await pass(1);
  queue.drop("a");
  open();
  await pass(10_000);
  expect(log).toEqual(["a"]);
});

test("an urgent key goes before those that wait, and a retry after them", async () => {
  const { log, add } = started(1);
  const slow = (signal) => pause(1_000, signal);
  add("bad", failing(1));
  add("first", slow);
  add("second", slow);
  await pass(500);
  add("urgent", slow, 1);
  await pass(10_000);
  expect(log).toEqual(["bad", "bad failed: 500", "first", "urgent", "second", "bad"]);
});

test("a busy server gets fewer keys at once, nothing is reported, and the pace comes back", async () => {
  const { log, add } = started(8);
  let [running, most, room] = [0, 0, 2];
  const read = async (signal) => {
    if (running >= room) throw busy();
    most = Math.max(most, ++running);
    await pause(100, signal);
    running--;
  };
  for (let n = 0; n < 40; n++) add(`key ${n}`, read);
  await pass(10_000);
  expect(log.filter((line) => line.includes("failed"))).toEqual([]);
  expect(log.length).toBeLessThan(60);

  room = 100;
  for (let n = 0; n < 4_000; n++) add(`key ${n}`, read);
  await pass(100_000);
  expect(most).toBe(8);
});

test("work without a key is tried again only while the server is busy", async () => {
  const { queue } = started();
  const outcomes = Promise.allSettled([failing(2, busy), failing(3, busy), failing(1)].map((run) => queue.once(run)));
  await pass(10_000);
  expect((await outcomes).map(({ status }) => status)).toEqual(["fulfilled", "rejected", "rejected"]);
});
