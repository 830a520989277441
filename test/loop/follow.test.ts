import { once } from "node:events";
import { createServer } from "node:http";
import { expect, onTestFinished, test } from "vitest";
import { parseEndpoint } from "../../src/http/endpoint.ts";
import { readJson } from "../../src/http/json.ts";
import { Upstream } from "../../src/http/upstream.ts";
import { follow } from "../../src/loop/follow.ts";

test("a watch asks all its questions on one connection", async () => {
  let connections = 0;
  let answers = 0;
  const server = createServer((_, response) => response.end(String(++answers))).on("connection", () => connections++);
  await once(server.listen(0, "127.0.0.1"), "listening");
  const endpoints = [parseEndpoint(`127.0.0.1:${server.address().port}`, "the address", { port: 80 })];
  const upstream = new Upstream("agent", { endpoints, token: undefined });
  onTestFinished(() => upstream.close().then(() => server.close()));

  const stop = new AbortController();
  await follow(stop.signal, {
    floorMs: () => 0,
    failed: (error) => Promise.reject(error),
    ask: async () => {
      const index = await upstream.request({ route: "/", signal: stop.signal }, (body) => readJson(body));
      if (index === 10) stop.abort();
      return index;
    },
  });
  expect({ answers, connections }).toEqual({ answers: 10, connections: 1 });
});
