import { afterAll, beforeAll, expect, test } from "vitest";
import { watch } from "../../src/client/index.ts";
import { ips } from "../e2e/watch.ts";
import {
  AGENT_URL,
  describeWith,
  dockerTask,
  eventually,
  job,
  mockTask,
  openLab,
  record,
  SECOND_NS,
  service,
  startAgent,
  startConsul,
  startNode,
  startNomad,
  startRedis,
  startServe,
  until,
} from "../lab/index.ts";
import { asReleased, buildRelease, byId } from "./release.ts";

const describe = await describeWith("cni", "containers", "mock_driver", "consul", "redis-server");

const driven = (name, driver_ip, provider, extra) => {
  const Services = provider ? [service(name, provider, { AddressMode: "driver", PortLabel: "80", Tags: ["v1"] })] : [];
  return job(name, { tasks: [mockTask({ driver_ip }, { Services, ...extra })] });
};

// The tests are the steps of one upgrade, so they run in order.
describe("an upgrade from the release", () => {
  let lab, nomad, consul, redis, node, release, agent, pubsub;
  /** The two replicas, and what the release published before anything was upgraded. */
  let old, current, released;
  /** The released library, following over Redis and over HTTP. */
  const consumers = [];

  const serve = (options) =>
    startServe(lab, {
      args: ["--agent-url", AGENT_URL],
      env: { ...nomad.env, ...consul.env, ...redis.env },
      ...options,
    });
  const snapshot = (replica) => replica.api.get("/v1/allocations");
  const standing = (records) => byId(records.filter(({ job }) => !job.startsWith("passing")));

  beforeAll(async () => {
    lab = await openLab();
    [nomad, consul, redis, release] = await Promise.all([
      startNomad(lab),
      startConsul(lab),
      startRedis(lab),
      buildRelease(lab),
    ]);
    [node, pubsub] = await Promise.all([startNode(nomad, { consul, docker: true }), record(redis.connect())]);
    [agent, old] = await Promise.all([startAgent(node, { argv: release.argv }), serve({ argv: release.argv })]);

    const draining = driven("draining", "10.70.0.5", "consul", { ShutdownDelay: 3_600 * SECOND_NS });
    const expected = [
      [job("dual", { network: "cni/dual", ports: { http: 80 }, services: [service("dual", "nomad")] })],
      [job("multi", { network: "cni/multi" })],
      [job("bridged", { network: "bridge", ports: { http: 80 }, services: [service("bridged", "consul")] })],
      [job("container", { tasks: [dockerTask()] })],
      [job("host", { ports: { http: 0 } }), []],
      [driven("by-consul", "10.70.0.1", "consul"), ["10.70.0.1"]],
      [driven("by-nomad", "10.70.0.2", "nomad"), ["10.70.0.2"]],
      [driven("by-agent", "10.70.0.3"), ["10.70.0.3"]],
      [driven("rival-1", "10.70.0.4"), ["10.70.0.4"]],
      [driven("rival-2", "10.70.0.4"), ["10.70.0.4"]],
      [draining, ["10.70.0.5"]],
    ];
    const recordOf = async ({ ID }) => (await old.api.get(`/v1/allocations?job=${ID}`)).allocations[0];
    await Promise.all(
      expected.map(async ([spec, given]) => {
        const [{ ID }] = await nomad.run(spec);
        const held = given ?? ips(await node.addresses(ID, spec.ID === "container" ? "main" : undefined));
        const [{ Services, Tasks }] = spec.TaskGroups;
        await eventually(async () => {
          const { state, addresses, services } = await recordOf(spec);
          expect([state, ips(addresses)]).toEqual(["running", held]);
          expect(addresses.filter(({ sources }) => !sources.includes("agent"))).toEqual([]);
          expect(services).toHaveLength(Services.length + (Tasks[0].Services?.length ?? 0));
        });
      }),
    );
    // Its registration goes, so only what is stored can say that Consul once proved its address.
    await nomad.stop(draining);
    await eventually(async () => expect(await recordOf(draining)).toMatchObject({ state: "stopping", services: [] }));
    released = await snapshot(old);
    consumers.push(await release.follow({ redis: redis.url }));
  });
  afterAll(() => lab?.close());

  /** Has a job come and go under this writer, and every consumer see it do so. */
  async function expectToWrite(writer) {
    await until(async () => {
      const { role, sources } = await writer.api.get("/v1/status");
      return role === "writer" && sources.every(({ state }) => state === "ok");
    }, "the writer to have read every source");
    const views = async () => [await snapshot(writer), ...consumers.map((updates) => updates().at(-1))];
    const agree = (check) =>
      eventually(async () => {
        for (const { stale, allocations } of await views()) {
          expect(stale).toBe(false);
          expect(standing(allocations)).toEqual(standing(released.allocations));
          check(allocations.filter(({ job }) => job.startsWith("passing")));
        }
      });
    const passing = driven(lab.uniqueName("passing"), "10.70.1.1", "consul");
    await nomad.run(passing);
    await agree((records) => expect(records).toMatchObject([{ addresses: [{ sources: ["agent", "consul"] }] }]));
    await nomad.stop(passing);
    await agree((records) => expect(records).toEqual([]));
  }

  test("the library reads what the release stored in Redis", async () => {
    await old.process.stop();
    const updates = watch({ redis: redis.url });
    const { value } = await updates.next();
    await updates.return();
    expect(byId([...value.allocations.values()])).toEqual(byId(released.allocations));
    expect(value.allocations.size).toBe(11);
  });

  test("the service opens the release's records, log and evidence, with neither Consul nor the agent to ask", async () => {
    await Promise.all([agent.process.stop(), consul.process.pause()]);
    current = await serve({ args: ["--agent-url", AGENT_URL, "--meta", "role"] });
    // Once this is out, the new writer has read Nomad, and has published what it makes of each allocation.
    const passing = job(lab.uniqueName("passing"), { tasks: [mockTask()] });
    const [{ ID }] = await nomad.run(passing);
    await until(() => pubsub.latest(ID));
    expect(standing((await snapshot(current)).allocations)).toEqual(standing(released.allocations));

    const published = pubsub.messages.filter(({ type, index }) => type === "batch" && index <= released.index);
    const { batches } = await current.api.get(`/v1/events?index=${published[0].prevIndex}`);
    const outline = ({ index, events }) => [index, events.map(({ type, after }) => [type, after && asReleased(after)])];
    expect(batches.slice(0, published.length).map(outline)).toEqual(published.map(outline));

    consul.process.resume();
    await Promise.all([startAgent(node), nomad.stop(passing)]);
  });

  test("a program with the released library follows the new writer", async () => {
    consumers.push(await release.follow({ address: current.url }));
    await expectToWrite(current);
  });

  test("the released commands work with the new service", async () => {
    const run = (...args) => lab.host.run([...release.argv, ...args], current.env);
    expect(await run("list", "--job", "by-consul")).toContain("10.70.0.1");
    expect(await run("who", "10.70.0.2")).toContain("by-nomad");
    const { id } = released.allocations.find(({ job }) => job === "by-agent");
    expect(await run("status", id)).toContain("10.70.0.3");
  });

  test("the new writer fills in the new fields", async () => {
    // It says so only once it has read each inherited allocation again.
    expect((await current.api.get("/v1/status")).sources[0]).toMatchObject({ name: "nomad", metaKeys: ["role"] });
    const { allocations } = await snapshot(current);
    expect(allocations.map(({ job, jobVersion, health, ready }) => [job, jobVersion, health, ready])).toEqual(
      allocations.map(({ job }) => [job, 0, "none", job !== "draining"]),
    );
  });

  test("it was one unbroken history, in which no address was gained or released", async () => {
    await pubsub.reach((await snapshot(current)).index);
    const messages = pubsub.messages.filter(({ type, index }) => type !== "heartbeat" && index > released.index);
    expect(messages.map(({ prevIndex }) => prevIndex)).toEqual(
      [released, ...messages].slice(0, -1).map((m) => m.index),
    );

    const ofStanding = (updates) =>
      updates.flatMap(({ events }) => events).filter(({ id }) => id in standing(released.allocations));
    for (const events of [messages, ...consumers.map((updates) => updates().slice(1))].map(ofStanding)) {
      expect(events.filter(({ gained, released }) => gained.length + released.length > 0)).toEqual([]);
      expect(events.map(({ after }) => asReleased(after))).toEqual(events.map(({ before }) => asReleased(before)));
    }
    // The new fields came in one event.
    for (const { id, job } of released.allocations) {
      const events = ofStanding(messages).filter((event) => event.id === id);
      expect(events.length, job).toBe(1);
    }
  });
});
