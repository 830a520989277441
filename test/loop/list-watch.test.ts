import { expect, test } from "vitest";
import { ListWatch } from "../../src/loop/list-watch.ts";
import { pause } from "../../src/loop/pause.ts";
import { busy, gate, pass, runOnFakeClock } from "./clock.ts";

/** A collection whose poll answers every 10 ms. The log starts after the first list. */
async function watching(streamed = null) {
  const server = { index: 10, streamed, listMs: 1, beforePoll: async () => {}, beforeAnswer: async () => {} };
  const log = [];
  const watch = new ListWatch({
    poll: () => server.beforePoll().then(() => server.index),
    pollFloorMs: () => 10,
    async list(cause, signal) {
      const { index } = server;
      log.push(`list: ${cause}`);
      await pause(server.listMs, signal);
      await server.beforeAnswer();
      return index;
    },
    streamedIndex: () => server.streamed,
    failed: (_, call) => void log.push(`${call} failed`),
    caughtUp: () => log.push("caught up"),
  });
  runOnFakeClock((signal) => watch.run(signal));
  await pass(1_000);
  expect(log.splice(0)).toEqual(["list: start", "caught up"]);
  return { server, log, watch };
}

const once = (error) => {
  const errors = [error];
  return () => (errors.length > 0 ? Promise.reject(errors.pop()) : Promise.resolve());
};

test("with no stream, each move of the index is one list", async () => {
  const { server, log } = await watching();
  server.index = 11;
  await pass(20);
  expect(log).toEqual(["list: index", "caught up"]);
  await pass(60_000);
  expect(log).toHaveLength(2);
});

test("a change during a list is found by another", async () => {
  const { server, log } = await watching();
  const { opened, open } = gate();
  server.beforeAnswer = () => opened;
  server.index = 11;
  await pass(100);
  server.index = 12;
  await pass(100);
  open();
  await pass(1_000);
  expect(log.filter((line) => line.startsWith("list"))).toEqual(["list: index", "list: index"]);
});

test.each([
  ["before the poll", 0],
  ["just after the poll", 200],
])("an event that comes %s saves the list", async (_, lateMs) => {
  const { server, log } = await watching(10);
  server.index = 11;
  await pass(lateMs);
  server.streamed = 11;
  await pass(60_000);
  expect(log).toEqual([]);
});

test("a change that the stream misses is listed", async () => {
  const { server, log } = await watching(10);
  server.index = 11;
  await pass(300);
  expect(log).toEqual(["list: index", "caught up"]);
});

test("beside a stream, an index that keeps moving alone costs a fiftieth of the time", async () => {
  const { server, log } = await watching(10);
  server.listMs = 100;
  for (let second = 0; second < 51; second++) {
    server.index++;
    await pass(1_000);
  }
  expect(log.filter((line) => line === "list: index")).toHaveLength(10);
});

test("an index that falls is listed, and then followed from there", async () => {
  const { server, log } = await watching();
  for (const index of [5, 6]) {
    server.index = index;
    await pass(100);
  }
  expect(log).toEqual(["list: restore", "caught up", "list: index", "caught up"]);
});

test("a list that was running when a gap was told does not count for it", async () => {
  const { server, log, watch } = await watching();
  server.listMs = 100;
  watch.relist("first");
  await pass(50);
  watch.relist("second");
  await pass(1_000);
  expect(log.filter((line) => line.startsWith("list"))).toEqual(["list: first", "list: second"]);
});

test("a failed list is tried again", async () => {
  const { server, log, watch } = await watching();
  server.beforeAnswer = once(new Error("500"));
  watch.relist("gap");
  await pass(1_000);
  expect(log).toEqual(["list: gap", "list failed", "list: retry", "caught up"]);
});

test("a list that began before the poll failed has not caught up", async () => {
  const { server, log, watch } = await watching();
  server.listMs = 500;
  watch.relist("gap");
  await pass(50);
  server.beforePoll = once(new Error("500"));
  await pass(5_000);
  expect(log).toEqual(["list: gap", "poll failed", "list: retry", "caught up"]);
});

test("a poll that is cut once is no failure", async () => {
  const { server, log } = await watching();
  server.beforePoll = once(busy());
  await pass(5_000);
  expect(log).toEqual([]);
});

test("it lists every five minutes whatever the index says", async () => {
  const { log } = await watching(10);
  await pass(300_000);
  expect(log).toEqual(["list: timer", "caught up"]);
});
