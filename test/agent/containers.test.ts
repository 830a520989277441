import { mkdtempSync, rmSync } from "node:fs";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { pino } from "pino";
import { expect, onTestFinished, test } from "vitest";
import { ContainerProbe } from "../../src/agent/probes/containers.ts";
import { until } from "../lab/index.ts";

const Name = "/main-3898027f-c643-1d0f-fea0-d6d818525733";
const RUNNING = JSON.stringify({
  Id: "c1",
  Name,
  State: { Running: true, Paused: false, Restarting: false, StartedAt: "2026-01-01T00:00:00Z" },
  HostConfig: { NetworkMode: "bridge" },
  NetworkSettings: {},
});

// A real runtime cannot be made to answer like this.
test.each([
  [500, "TOKEN=secret", "it answered 500"],
  [200, "TOKEN=secret", "not valid JSON"],
  [200, '{"Id":"c1"}', "unexpected shape at Name"],
])("a runtime that answers %i %s leaves the last answer standing", async (status, body, message) => {
  const directory = mkdtempSync(join(tmpdir(), "allocwatch-runtime-"));
  const socket = join(directory, "socket");
  let inspected = { status: 200, body: RUNNING };
  let events;
  const server = createServer(({ url }, response) => {
    if (url?.startsWith("/events")) events = response;
    else if (url === "/networks") response.writeHead(403).end();
    else if (url === "/containers/json") response.end(JSON.stringify([{ Id: "c1", Names: [Name] }]));
    else response.writeHead(inspected.status).end(inspected.body);
  }).listen(socket);
  const stop = new AbortController();
  const probe = new ContainerProbe("docker", socket, { rescanMs: 1e6, log: pino({ enabled: false }), changed() {} });
  const running = probe.run(stop.signal);
  onTestFinished(async () => {
    stop.abort();
    await running;
    server.close();
    rmSync(directory, { recursive: true });
  });
  await until(() => events && probe.state.status?.state === "ok");
  expect(probe.state.status?.message).toBe("cannot tell which of its networks masquerade: it answered 403");

  inspected = { status, body };
  events.write('{"Action":"die","Actor":{"ID":"c1"}}\n');
  await until(() => probe.state.status?.state === "failing");
  expect(probe.state.status?.message).toContain(message);
  expect(probe.state.status?.message).not.toContain("secret");
  expect([...probe.containers.keys()]).toEqual(["c1"]);

  inspected = { status: 404, body: "" };
  await until(() => probe.state.status?.state === "ok");
  expect(probe.containers.size).toBe(0);
});
