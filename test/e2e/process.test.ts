import { once } from "node:events";
import { connect, createServer } from "node:net";
import { pipeline } from "node:stream";
import { afterAll, beforeAll, expect, test } from "vitest";
import {
  describeWith,
  job,
  openLab,
  service,
  startNode,
  startNomad,
  startRedis,
  startServe,
  until,
} from "../lab/index.ts";
import { watch } from "./watch.ts";

const describe = await describeWith("nomad", "redis-server");

describe("starting and stopping serve", () => {
  let lab, nomad, redis, feed, steady;

  beforeAll(async () => {
    lab = await openLab();
    redis = await startRedis(lab);
    nomad = await startNomad(lab);
    [feed] = await Promise.all([watch(nomad, redis), startNode(nomad)]);
    const services = [service("steady", "nomad", { PortLabel: "http" })];
    [{ ID: steady }] = await nomad.run(job("steady", { ports: { http: 0 }, services }));
    await feed.shows(steady, { state: "running", services: [{ name: "steady" }] });
  });
  afterAll(() => lab?.close());

  test("SIGTERM answers parked queries and exits cleanly", async () => {
    const snapshot = await feed.api.get("/v1/allocations");
    const { index } = snapshot;
    const list = await feed.park(`/v1/allocations?index=${index}`);
    const one = await feed.park(`/v1/allocation/${steady}?index=${index}`);
    const events = await feed.park(`/v1/events?index=${index}`);

    expect(await feed.process.stop()).toBe(0);
    expect(await list.answer).toMatchObject({ index, allocations: snapshot.allocations });
    expect(await one.answer).toMatchObject({ index, allocation: { id: steady } });
    expect(await events.answer).toMatchObject({ index, batches: [] });
    await feed.process.start();
  });

  test("a restart publishes nothing", async () => {
    const index = await feed.index();
    const events = feed.pubsub.events(steady);
    await feed.process.restart();
    await feed.flush();

    expect(feed.pubsub.events(steady)).toEqual(events);
    const next = feed.pubsub.messages.find((message) => message.index > index);
    expect(next).toMatchObject({
      type: "batch",
      prevIndex: index,
      events: [{ after: { job: expect.stringMatching(/^marker/) } }],
    });
  });

  test("a restart publishes what changed meanwhile", async () => {
    const [{ ID: purged }] = await nomad.run(job("purged"));
    await feed.shows(purged, { state: "running" });
    await feed.process.stop();
    const seen = feed.pubsub.events().length;
    await nomad.purge(job("purged"));
    const [{ ID: added }] = await nomad.run(job("added"));

    await feed.process.start();
    await feed.shows(added, { state: "running" });
    await feed.drops(purged);
    const published = feed.pubsub
      .events()
      .slice(seen)
      .map(({ type, id }) => `${type} ${id}`);
    expect(published.sort()).toEqual([`added ${added}`, `removed ${purged}`]);
  });

  test("both outputs told one unbroken history", () => feed.expectOneHistory());

  test("without Redis it serves the same records, and refuses an index from before its restart", async () => {
    const serve = await startServe(lab, { env: nomad.env });
    const { index, allocations } = await serve.api.get("/v1/allocations");
    expect(allocations).toEqual((await feed.api.get("/v1/allocations")).allocations);

    await serve.process.restart();
    expect((await serve.api.fetch(`/v1/events?index=${index}`)).status).toBe(410);
    await serve.process.stop();
  });

  test("a standby takes over from a writer that alone cannot reach Nomad", async () => {
    const { hostname, port } = new URL(nomad.api.url);
    const sockets = [];
    const relay = createServer((socket) => {
      sockets.push(socket);
      pipeline(socket, connect(Number(port), hostname), socket, () => {});
    });
    await once(relay.listen(0, "127.0.0.1"), "listening");
    const start = (env) => startServe(lab, { env: { ...redis.env, ...env }, args: ["--redis-prefix", "relief"] });
    const writer = await start({ NOMAD_ADDR: `127.0.0.1:${relay.address().port}` });
    const standby = await start(nomad.env);
    relay.close();
    for (const socket of sockets) socket.destroy();

    const [{ ID }] = await nomad.run(job("meanwhile"));
    for (const { api } of [standby, writer]) await until(async () => !(await api.get(`/v1/allocation/${ID}`)).stale);
    expect(await writer.api.get("/v1/status")).toMatchObject({ role: "standby" });
    await Promise.all([writer.process.stop(), standby.process.stop()]);
  });

  test("a stream ends when the token that it showed is replaced", async () => {
    const file = lab.host.write("token", "the-old-token");
    const serve = await startServe(lab, { env: nomad.env, args: ["--token-file", file] });
    serve.api.headers.Authorization = "Bearer the-old-token";
    const { index } = await serve.api.get("/v1/allocations");
    const stream = await serve.api.fetch(`/v1/events?index=${index}`, { headers: { accept: "text/event-stream" } });
    expect(stream.status).toBe(200);
    lab.host.write("token", "the-new-token");
    await expect(stream.text()).rejects.toThrow("terminated");
    await until(async () => (await serve.api.fetch("/v1/allocations")).status === 401);
    await serve.process.stop();
  });

  test("a Nomad that is not up yet is waited for, and said so", async () => {
    const [server] = nomad.servers;
    await server.process.kill();
    const serve = await startServe(lab, { env: nomad.env, ready: "/healthz" });
    await serve.process.until(
      () => serve.process.log.includes(new URL(nomad.api.url).host) && /waiting/i.test(serve.process.log),
    );
    for (const path of ["/readyz", "/v1/allocations"]) expect((await serve.api.fetch(path)).status).toBe(503);

    await server.process.start();
    const { allocations } = await until(() => serve.api.get("/v1/allocations"));
    expect(allocations.map(({ id }) => id)).toContain(steady);
  });
});
