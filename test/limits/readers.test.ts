import { readFileSync } from "node:fs";
import { connect } from "node:net";
import { pino } from "pino";
import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { addApi } from "../../src/api/api.ts";
import { Metrics } from "../../src/api/metrics.ts";
import { Shares } from "../../src/api/request/shares.ts";
import { Feed } from "../../src/feed/feed.ts";
import { Parking } from "../../src/http/parking.ts";
import { createServer } from "../../src/http/server.ts";
import { diff } from "../../src/model/diff.ts";
import { until } from "../lab/until.ts";
import { filed } from "../model/samples.ts";

const MAX_PARKED = 3;
const MiB = 2 ** 20;

let app, url, feed, parking, metrics, stop, sockets;
beforeEach(async () => {
  stop = new AbortController();
  feed = new Feed({ ms: 3_600_000, events: 200_000 }, null);
  feed.replace(Date.now() * 1000, filed());
  parking = new Parking(stop.signal, MAX_PARKED);
  metrics = new Metrics();
  app = createServer({ host: "127.0.0.1", port: 0, auth: true }, pino({ enabled: false }));
  const replica = { role: "writer", region: "global" };
  await addApi(app, { feed, parking, shares: new Shares(), metrics, replica, version: "0" });
  sockets = [];
  app.server.on("connection", (socket) => sockets.push(socket));
  url = await app.listen({ host: "127.0.0.1", port: 0 });
});
afterEach(async () => {
  vi.restoreAllMocks();
  stop.abort();
  app.server.closeAllConnections();
  await app.close();
});

/** Publishes records of 2 kB, 500 to a batch. */
function publish(count, job = "bulk") {
  for (let sent = 0; sent < count; sent += 500) {
    const events = Array.from({ length: Math.min(500, count - sent) }, (_, n) => {
      const id = `${job}-${sent + n}`;
      const node = { id: "node", name: "node" };
      return diff(null, {
        id,
        name: "x".repeat(2_000),
        job,
        parentJob: null,
        node,
        addresses: [],
        ports: [],
        services: [],
      });
    });
    const time = new Date().toISOString();
    feed.apply({ type: "batch", index: feed.index + 1, prevIndex: feed.index, time, stale: false, events });
  }
}

/** Sends a request, and never reads the answer. Gives the server's end of the connection once it is full. */
async function stall(path, headers = "") {
  const client = connect(Number(new URL(url).port), "127.0.0.1")
    .pause()
    .on("error", () => {});
  stop.signal.addEventListener("abort", () => client.destroy());
  client.write(`GET ${path} HTTP/1.1\r\nhost: localhost\r\n${headers}\r\n`);
  return until(() =>
    sockets.find(({ remotePort, writableLength }) => remotePort === client.localPort && writableLength),
  );
}

const repeated = (count, value) => Array(count).fill(`job=${value}`).join("&");

test.each([
  ["100 values", repeated(100, "a"), 200, '"allocations":[]'],
  ["101 values", repeated(101, "a"), 400, "job is given more than 100 times"],
  ["2,000 values", repeated(2_000, "a"), 400, "job is given more than 100 times"],
  ["512 characters", repeated(1, "*a".repeat(256)), 200, '"allocations":[]'],
  ["513 characters", repeated(1, "a".repeat(513)), 400, "job is longer than 512 characters"],
  ["20 kB in all", repeated(40, "a".repeat(500)), 431, '{"error":{"code":"request_too_large"'],
])("a selector of %s", async (_, query, status, text) => {
  const answer = await fetch(`${url}/v1/allocations?${query}`);
  expect([answer.status, await answer.text()]).toEqual([status, expect.stringContaining(text)]);
});

test("one blocked query too many is refused, others are answered, and one that leaves frees its place", async () => {
  const block = (signal) => fetch(`${url}/v1/allocations?index=${feed.index}&wait=5m`, { signal });
  const leaver = new AbortController();
  const left = block(leaver.signal).catch(() => "left");
  const blocked = [block(), block()];
  await until(() => parking.size === MAX_PARKED);

  const refused = await block();
  expect([refused.status, refused.headers.get("retry-after")]).toEqual([429, "1"]);
  expect(await refused.json()).toMatchObject({ error: { code: "too_many_queries" } });
  expect((await fetch(`${url}/v1/allocations`)).status).toBe(200);

  leaver.abort();
  await left;
  await until(() => parking.size === MAX_PARKED - 1);
  blocked.push(block());
  await until(() => parking.size === MAX_PARKED);
  publish(1);
  expect((await Promise.all(blocked)).map(({ status }) => status)).toEqual([200, 200, 200]);
});

test("a reader that stalls in a list of 40 MB holds little of it, delays nobody, and is cut off", async () => {
  publish(20_000);
  const socket = await stall("/v1/allocations");
  expect((await (await fetch(`${url}/v1/allocations`)).json()).allocations).toHaveLength(20_000);
  expect(socket.writableLength).toBeLessThan(4 * MiB);

  expect(socket.timeout).toBe(30_000);
  socket.setTimeout(1);
  await until(() => socket.destroyed);
});

test("that time limit does not cut off the next blocked query on the same connection", async () => {
  const client = connect(Number(new URL(url).port), "127.0.0.1").on("error", () => {});
  const get = (path) => client.write(`GET ${path} HTTP/1.1\r\nhost: localhost\r\n\r\n`);
  get("/v1/allocations");
  client.once("data", () => get(`/v1/allocations?index=${feed.index}&wait=5m`));
  await until(() => parking.size === 1);
  expect(sockets.map(({ timeout }) => timeout)).toEqual([0]);
  client.destroy();
});

test("a reader that stalls in the event stream holds little of it, delays nobody, and is cut off", async () => {
  const timers = vi.spyOn(globalThis, "setTimeout");
  const { index } = feed;
  publish(4_500);
  const socket = await stall(`/v1/events?index=${index}`, "accept: text/event-stream\r\n");
  publish(15_000, "more");
  const other = fetch(`${url}/v1/events?index=${feed.index}&job=wanted`);
  publish(1, "wanted");
  expect((await (await other).json()).batches).toMatchObject([{ events: [{ id: "wanted-0" }] }]);
  expect(socket.writableLength).toBeLessThan(4 * MiB);

  // Thirty seconds pass for whatever waits that long.
  await until(
    () => {
      for (const [callback, ms] of timers.mock.calls.splice(0)) if (ms === 30_000) callback();
      return socket.destroyed;
    },
    "the reader to be cut off",
    60_000,
  );
});

test("the manual lists every metric", () => {
  metrics.observe(feed, parking, { role: "writer" });
  const manual = readFileSync(new URL("../../docs/operating.md", import.meta.url), "utf8");
  const documented = [...manual.matchAll(/^\| `(allocwatch_\w+)`/gm)].map(([, name]) => name);
  const names = metrics.registry.getMetricsAsArray().map(({ name }) => name);
  expect(documented.sort()).toEqual(names.filter((name) => name.startsWith("allocwatch_")).sort());
});
