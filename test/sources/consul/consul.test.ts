import { once } from "node:events";
import { createServer } from "node:http";
import { afterAll, beforeAll, expect, test } from "vitest";
import { parseEndpoint } from "../../../src/http/endpoint.ts";
import { Upstream } from "../../../src/http/upstream.ts";
import { Catalog } from "../../../src/sources/consul/catalog.ts";
import { watch } from "../../e2e/watch.ts";
import {
  describeWith,
  eventually,
  job,
  mockTask,
  openLab,
  SECOND_NS,
  service,
  startConsul,
  startNode,
  startNomad,
  startRedis,
  until,
} from "../../lab/index.ts";

const describe = await describeWith("root", "mock_driver", "consul", "redis-server");

const FEDERATED = "ports { serf_wan = 8302 }";

describe("a real Consul", () => {
  let lab, nomad, consul, node, feed, target;
  /** The status that each check's path answers with; 200 by default. */
  const statuses = {};
  let answers = 0;

  beforeAll(async () => {
    lab = await openLab();
    // A second server never gets a vote, so the first can go on writing without it.
    const config = `${FEDERATED}
      check_update_interval = "0s"
      autopilot { server_stabilization_time = "1h" }`;
    let redis;
    [nomad, consul, redis] = await Promise.all([startNomad(lab), startConsul(lab, { config }), startRedis(lab)]);
    [node, feed] = await Promise.all([startNode(nomad, { consul }), watch(nomad, redis, { env: consul.env })]);
    target = createServer(({ url }, response) => response.writeHead(statuses[url] ?? 200).end(`answer ${++answers}`));
    await once(target.listen(0, lab.hostAddress), "listening");
    lab.onClose(() => target.close().closeAllConnections());
  });
  afterAll(() => lab?.close());

  /** A service with an HTTP check of each path. */
  function checked(name, ...paths) {
    const timing = { Interval: SECOND_NS, Timeout: 30 * SECOND_NS };
    const Checks = paths.map((Path) => ({ Name: Path, Type: "http", Path, AddressMode: "driver", ...timing }));
    return service(name, "consul", { AddressMode: "driver", PortLabel: String(target.address().port), Checks });
  }
  async function run(name, Services, options = { node: node.name }) {
    const spec = job(name, { ...options, tasks: [mockTask({ driver_ip: lab.hostAddress }, { Services })] });
    return { spec, id: (await nomad.run(spec))[0].ID };
  }
  const shows = (id, health, ...ofServices) =>
    feed.shows(id, {
      health,
      ready: health !== "failing",
      services: ofServices.map((each) => ({ health: each })),
    });
  const consulStatus = async () => (await feed.api.get("/v1/status")).sources.find(({ name }) => name === "consul");

  test("each registration has the health of its own checks, and a warning passes", async () => {
    const { id, spec } = await run("shop", [checked("a", "/a1", "/a2"), checked("b", "/b"), checked("c")]);
    await shows(id, "passing", "passing", "passing", "none");
    statuses["/a2"] = 500;
    await shows(id, "failing", "failing", "passing", "none");
    statuses["/a2"] = 429;
    await shows(id, "passing", "passing", "passing", "none");
    expect(await consul.api.get("/v1/health/state/warning")).toHaveLength(1);
    expect(feed.released(id)).toEqual([]);
    await nomad.purge(spec);
  });

  test("an allocation whose check has never passed is never ready, and the check's output is no event", async () => {
    statuses["/broken"] = 500;
    const { id, spec } = await run("broken", [checked("broken", "/broken")]);
    await shows(id, "failing", "failing");
    await feed.flush();
    const events = feed.pubsub.events(id);
    expect(events.filter(({ after }) => after.ready)).toEqual([]);

    const outputs = new Set();
    await until(async () => outputs.add((await consul.api.get("/v1/health/checks/broken"))[0].Output).size === 3);
    await feed.flush();
    expect(feed.pubsub.events(id)).toEqual(events);
    await nomad.purge(spec);
  });

  test("maintenance and a node's own checks fail a service that has no checks", async () => {
    const { id } = await run("plain", [checked("plain")]);
    await shows(id, "none", "none");
    const { api } = node.consul;
    const serviceId = Object.keys(await api.get("/v1/agent/services")).find((each) => each.includes(id));
    const disk = { Name: "disk", TTL: "1h" };
    for (const [fail, mend] of [
      [["/v1/agent/maintenance?enable=true"], "/v1/agent/maintenance?enable=false"],
      [
        [`/v1/agent/service/maintenance/${serviceId}?enable=true`],
        `/v1/agent/service/maintenance/${serviceId}?enable=false`,
      ],
      [["/v1/agent/check/register", disk], "/v1/agent/check/pass/disk"],
    ]) {
      await api.put(...fail);
      await shows(id, "failing", "failing");
      await api.put(mend);
      await shows(id, "none", "none");
    }
  });

  test("a datacenter that is lost makes only its own node stale, and none once it is retired", async () => {
    const config = `${FEDERATED}\ndatacenter = "dc2"`;
    const remote = await startConsul(lab, { config });
    await remote.api.put(`/v1/agent/join/${consul.machine.address}?wan=1`);
    const far = await startNode(nomad, { consul: remote });
    const there = await run("far", [checked("far")], { node: far.name });
    const here = await run("near", [checked("near")]);
    for (const { id } of [there, here]) await shows(id, "none", "none");

    await remote.process.kill();
    await eventually(async () => expect(await consulStatus()).toMatchObject({ state: "failing", nodes: [far.id] }));
    const stale = async ({ id }) => (await feed.api.get(`/v1/allocation/${id}`)).stale;
    expect([await stale(there), await stale(here)]).toEqual([true, false]);

    await nomad.stop(there.spec);
    await eventually(async () => expect(await consulStatus()).toMatchObject({ state: "ok" }));
  });

  test("with discovery_max_stale, a follower that lags gives an error and not an old address", async () => {
    const follower = await consul.startClient(await lab.machine(), 'server = true\ndiscovery_max_stale = "1h"');
    const ID = "_nomad-task-00000000-0000-0000-0000-000000000000-main-db-";
    const register = (Address) =>
      consul.api.put("/v1/catalog/register", {
        Node: "moved",
        Address: "127.0.0.1",
        Service: { ID, Service: "db", Address },
      });
    const asked = async () => (await follower.api.get("/v1/catalog/node-services/moved")).Services[0].Address;
    const endpoints = [parseEndpoint(follower.api.url, "the follower", { port: 8500 })];
    const upstream = new Upstream("consul", { endpoints, token: undefined });
    lab.onClose(() => upstream.close());
    const read = () =>
      new Catalog(upstream, {}).registrationsOn({ name: "moved", datacenter: "dc1" }, new AbortController().signal);

    await register("10.70.0.1");
    await until(async () => (await asked()) === "10.70.0.1" && (await read()).registrations.size === 1);
    await follower.machine.partitionFrom(consul.machine);
    await register("10.70.0.2");
    expect(await asked()).toBe("10.70.0.1");
    await expect(read()).rejects.toThrow(/no answer|500/);
  });
});
