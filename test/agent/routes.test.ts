import { pino } from "pino";
import { request } from "undici";
import { expect, onTestFinished, test, vi } from "vitest";
import { Latest } from "../../src/agent/latest.ts";
import { publish } from "../../src/agent/observer.ts";
import { addAgentRoutes } from "../../src/agent/routes.ts";
import { INDEX_HEADER } from "../../src/http/parking.ts";
import { createServer } from "../../src/http/server.ts";
import type { AgentReport } from "../../src/protocol/agent-report.ts";
import { ALLOCWATCH, run } from "../lab/index.ts";
import { NET } from "./reports.ts";

const ID = "3898027f-c643-1d0f-fea0-d6d818525733";
const ONE = `/v1/client/allocation/${ID}/net`;
const findings = (ip: string) => ({
  probes: [],
  allocations: [{ id: ID, interfaces: [{ name: "eth0", addresses: [ip], scope: null }], tasks: [] }],
});

async function serve(token?: () => string) {
  const latest = new Latest<AgentReport>();
  const shutdown = new AbortController();
  const app = createServer({ host: "127.0.0.1", port: 0, token, tls: undefined, auth: true }, pino({ enabled: false }));
  addAgentRoutes(app, latest, shutdown.signal);
  const origin = await app.listen({ host: "127.0.0.1", port: 0 });
  onTestFinished(() => {
    app.server.closeAllConnections();
    return app.close();
  });
  const get = async (path: string) => {
    const { statusCode, headers, body } = await request(origin + path);
    const text = await body.text();
    return { statusCode, headers, body: text, json: () => JSON.parse(text) };
  };
  const subscribe = vi.spyOn(latest, "subscribe");
  const parked = () => vi.waitUntil(() => subscribe.mock.calls.length > 0, 60_000);
  return { latest, shutdown, parked, get };
}

test("answers 503 until the first report", async () => {
  const { latest, get } = await serve();
  for (const path of [NET, ONE, "/readyz"]) expect((await get(path)).statusCode).toBe(503);
  publish(latest, findings("10.0.0.1"));
  for (const path of [NET, ONE, "/readyz"]) expect((await get(path)).statusCode).toBe(200);
});

test.each([NET, ONE])("%s blocks on the current index until the report really changes", async (path) => {
  const { latest, get, parked } = await serve();
  publish(latest, findings("10.0.0.1"));
  const { index } = (await get(path)).json();
  const blocked = get(`${path}?index=${index}&wait=5m`);
  await parked();
  publish(latest, findings("10.0.0.1"));
  expect((await get(`${path}?index=${index}&wait=1ms`)).json().index).toBe(index);
  publish(latest, findings("10.0.0.2"));
  const answer = await blocked;
  expect(answer.body).toContain("10.0.0.2");
  expect(answer.json().index).toBeGreaterThan(index);
  expect(answer.headers[INDEX_HEADER]).toBe(String(answer.json().index));
});

test("answers at once for an earlier or a later index, and at shutdown", async () => {
  const { latest, get, parked, shutdown } = await serve();
  publish(latest, findings("10.0.0.1"));
  const { index } = (await get(NET)).json();
  for (const other of [index - 1, index + 1])
    expect((await get(`${NET}?index=${other}&wait=5m`)).json().index).toBe(index);
  const blocked = get(`${NET}?index=${index}&wait=5m`);
  await parked();
  shutdown.abort();
  expect((await blocked).json().index).toBe(index);
});

test.each([
  [`${NET}?job=web`, 400, "unknown_parameter"],
  [`${NET}?wait=soon`, 400, "bad_parameter"],
  ["/v1/client/allocation/3898027f/net", 400, "bad_parameter"],
  [ONE.replace("3898", "0000"), 404, "not_found"],
])("%s is a %i", async (path, status, code) => {
  const { latest, get } = await serve();
  publish(latest, findings("10.0.0.1"));
  const answer = await get(path);
  expect([answer.statusCode, answer.json().error.code]).toEqual([status, code]);
});

test("asks for the token on all but its health checks", async () => {
  const { latest, get } = await serve(() => "token");
  publish(latest, findings("10.0.0.1"));
  const answers = await Promise.all([NET, ONE, "/readyz", "/healthz"].map(get));
  expect(answers.map(({ statusCode }) => statusCode)).toEqual([401, 401, 200, 200]);
});

test.each([
  ["--docker-socket=tcp://127.0.0.1:1", "path of a Unix socket"],
  ["--rescan=0", "from 1s to 24h"],
])("the command refuses %s", async (argument, message) => {
  const nowhere = { ALLOCWATCH_DOCKER_SOCKET: "/nonexistent", ALLOCWATCH_PODMAN_SOCKET: "/nonexistent" };
  await expect(run([...ALLOCWATCH, "agent", argument], nowhere)).rejects.toThrow(message);
});
