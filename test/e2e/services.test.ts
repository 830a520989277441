import { afterAll, beforeAll, expect, test } from "vitest";
import {
  AGENT_URL,
  describeWith,
  eventually,
  job,
  mockTask,
  openLab,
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
import { startCountingProxy } from "./counting-proxy.ts";
import { watch } from "./watch.ts";

const describe = await describeWith("mock_driver", "consul", "redis-server");

describe("a custom driver's address", () => {
  let lab, nomad, consul, node, agent;
  // Two services watch the one cluster: only the second asks the agent.
  let feed, withAgent;

  beforeAll(async () => {
    lab = await openLab();
    let redis;
    [nomad, consul, redis] = await Promise.all([startNomad(lab), startConsul(lab), startRedis(lab)]);
    [node, feed] = await Promise.all([startNode(nomad, { consul }), watch(nomad, redis, { env: consul.env })]);
    agent = await startAgent(node);
    withAgent = await watch(nomad, redis, { args: ["--agent-url", lab.isolated ? AGENT_URL : agent.url] });
  });
  afterAll(() => lab?.close());

  async function run(name, ip, Services = [], extra = {}) {
    const spec = job(name, { tasks: [mockTask({ driver_ip: ip }, { Services, ...extra })] });
    const [{ ID }] = await nomad.run(spec);
    return { spec, id: ID };
  }
  const inDriverMode = (name, provider) => [service(name, provider, { AddressMode: "driver", PortLabel: "6379" })];
  const driverAddress = (ip, source) => ({
    ip,
    kind: "driver",
    task: "main",
    scope: "cluster",
    sources: [source],
    conflict: false,
  });

  test("comes from a Consul service in driver mode, with no agent", async () => {
    const { id, spec } = await run("redis", "10.70.0.1", inDriverMode("redis", "consul"));
    await feed.shows(id, {
      addressStatus: "known",
      addresses: [driverAddress("10.70.0.1", "consul")],
      services: [{ name: "redis", provider: "consul", address: "10.70.0.1", port: 6379 }],
    });
    await nomad.stop(spec);
    expect(await feed.drops(id)).toMatchObject({ type: "removed" });
    expect([feed.gained(id), feed.released(id)]).toEqual([["10.70.0.1"], ["10.70.0.1"]]);
  });

  test("comes from a Nomad service that has no port", async () => {
    const { id } = await run("portless", "10.70.0.2", [service("portless", "nomad", { AddressMode: "driver" })]);
    await feed.shows(id, {
      addressStatus: "known",
      addresses: [driverAddress("10.70.0.2", "nomad")],
      services: [{ name: "portless", provider: "nomad", address: "10.70.0.2" }],
    });
  });

  test("comes from the agent when there is no service, and is unobserved with neither", async () => {
    const { id } = await run("silent", "10.70.0.3");
    await withAgent.shows(id, {
      addressStatus: "known",
      addresses: [driverAddress("10.70.0.3", "agent")],
      services: [],
    });
    await feed.shows(id, { state: "running", addressStatus: "unobserved", addresses: [] });
  });

  test.for(["consul", "nomad"])("is never what a job typed into a %s service", async (provider) => {
    const ip = provider === "consul" ? "10.70.1.1" : "10.70.1.2";
    const owner = await run(`owner-${provider}`, ip, inDriverMode(`owner-${provider}`, provider));
    await feed.shows(owner.id, { addresses: [{ ip }] });

    const typed = [
      service("a-name", provider, { Address: "db.example.com" }),
      service("b-borrowed", provider, { Address: ip }),
    ];
    const { id } = await run(`typist-${provider}`, "10.70.1.99", typed);
    await feed.shows(id, {
      services: [
        { name: "a-name", address: "db.example.com" },
        { name: "b-borrowed", address: ip },
      ],
    });
    expect(feed.everListed(id)).toEqual([]);
    expect((await feed.api.get(`/v1/allocations?ip=${ip}`)).allocations).toMatchObject([
      { id: owner.id, addresses: [{ conflict: false }] },
    ]);
    expect(feed.released(owner.id)).toEqual([]);
  });

  test("outlasts a Consul registration that is removed and added again", async () => {
    const ip = "10.70.0.4";
    const { id } = await run("flapping", ip, inDriverMode("flapping", "consul"));
    await feed.shows(id, { addresses: [{ ip }], services: [{ name: "flapping" }] });

    const { api } = node.consul;
    const { ID, Address, Port, Meta } = Object.values(await api.get("/v1/agent/services")).find((each) =>
      each.ID.includes(id),
    );
    // Repeated, because Nomad may put it back before anyone has seen it gone.
    await until(async () => {
      await api.put(`/v1/agent/service/deregister/${ID}`).catch(() => {});
      return feed.pubsub.latest(id).services.length === 0;
    });
    await api.put("/v1/agent/service/register", { ID, Name: "flapping", Address, Port, Meta });
    await feed.shows(id, { addresses: [{ ip }], services: [{ name: "flapping" }] });
    expect([feed.gained(id), feed.released(id)]).toEqual([[ip], []]);
  });

  test("outlasts a Nomad service that is taken out of the job and put back", async () => {
    const ip = "10.70.0.5";
    const services = inDriverMode("edited", "nomad");
    // A group's first and last Nomad service change its constraints, and so replace its allocations.
    const other = service("other", "nomad", { Address: "other.example.com" });
    const { id } = await run("edited", ip, [...services, other]);
    await feed.shows(id, { addresses: [{ ip }], services: [{ name: "edited" }, { name: "other" }] });

    expect((await run("edited", ip, [other])).id).toBe(id);
    await feed.shows(id, { addresses: [{ ip }], services: [{ name: "other" }] });
    await run("edited", ip, [...services, other]);
    await feed.shows(id, { addresses: [{ ip }], services: [{ name: "edited" }, { name: "other" }] });
    expect([feed.gained(id), feed.released(id)]).toEqual([[ip], []]);
  });

  test.for(["consul", "nomad"])(
    "is kept through shutdown_delay, after its %s registration has gone",
    async (provider) => {
      const ip = provider === "consul" ? "10.70.2.1" : "10.70.2.2";
      const name = `draining-${provider}`;
      const { id, spec } = await run(name, ip, inDriverMode(name, provider), { ShutdownDelay: 600 * SECOND_NS });
      for (const each of [feed, withAgent]) await each.shows(id, { addresses: [{ ip }] });

      await nomad.stop(spec);
      await nomad.inShutdownDelay(id);
      for (const each of [feed, withAgent]) {
        await each.flush();
        await each.shows(id, { state: "stopping", addressStatus: "known", addresses: [{ ip }], services: [] });
        expect(each.released(id)).toEqual([]);
      }
    },
  );

  test("is not released when the agent restarts", async () => {
    const { id } = await run("steady", "10.70.0.6");
    await withAgent.shows(id, { state: "running", addresses: [{ ip: "10.70.0.6" }] });
    const events = withAgent.pubsub.events(id);

    await agent.process.kill();
    await until(async () => (await withAgent.api.get(`/v1/allocation/${id}`)).stale);
    const meanwhile = await run("meanwhile", "10.70.0.7");
    await agent.process.start();
    await withAgent.shows(meanwhile.id, { addresses: [{ ip: "10.70.0.7" }] });
    expect(withAgent.pubsub.events(id)).toEqual(events);
  });

  test("is not published again when serve restarts, even where its registration has gone", async () => {
    for (const each of [feed, withAgent]) {
      await each.flush();
      const seen = each.pubsub.events().length;
      await each.process.restart();
      await each.flush();
      const jobs = each.pubsub
        .events()
        .slice(seen)
        .map(({ before, after }) => (after ?? before).job);
      expect(jobs.filter((name) => !name.startsWith("marker"))).toEqual([]);
    }
  });

  test("stands after a kill -9 without Redis while Consul and the agent are away, unless its allocation has ended", async () => {
    const toConsul = await startCountingProxy(lab, consul.api.url);
    const serve = await startServe(lab, {
      env: { ...nomad.env, CONSUL_HTTP_ADDR: toConsul.url },
      args: ["--agent-url", lab.isolated ? AGENT_URL : agent.url],
    });
    const [, , ended] = await Promise.all([
      run("kept-registered", "10.70.3.1", inDriverMode("kept", "consul")),
      run("kept-seen", "10.70.3.2"),
      run("kept-ended", "10.70.3.3"),
    ]);
    const listed = async () => {
      const { stale, allocations } = await serve.api.get("/v1/allocations?job=kept-*");
      const found = allocations.flatMap(({ addresses }) => addresses.map(({ ip, sources }) => `${ip} ${sources}`));
      return { stale, found: found.sort() };
    };
    const found = ["10.70.3.1 agent,consul", "10.70.3.2 agent", "10.70.3.3 agent"];
    await eventually(async () => expect(await listed()).toEqual({ stale: false, found }));
    const saved = `grep -rh --include=evidence.jsonl 10.70.3. ${serve.process.options.env.XDG_STATE_HOME}`;
    await eventually(async () => {
      const lines = await lab.host.run(["sh", "-c", saved]);
      for (const text of ['"ip":"10.70.3.1"', '"driverIp":"10.70.3.1"', "10.70.3.2"]) expect(lines).toContain(text);
    });

    await Promise.all([serve.process.kill(), agent.process.kill()]);
    toConsul.setAway(true);
    await nomad.stop(ended.spec);
    await until(async () => (await nomad.allocation(ended.id)).ClientStatus === "complete");
    await serve.process.start();
    expect(await listed()).toEqual({ stale: true, found: found.slice(0, 2) });

    toConsul.setAway(false);
    await agent.process.start();
    await eventually(async () => expect(await listed()).toEqual({ stale: false, found: found.slice(0, 2) }));
    await serve.process.stop();
  });

  test("both outputs told one unbroken history", async () => {
    for (const each of [feed, withAgent]) await each.expectOneHistory();
  });
});
