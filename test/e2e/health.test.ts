import { readFileSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import {
  AGENT_URL,
  ALLOCWATCH,
  describeWith,
  job,
  mockTask,
  openLab,
  SECOND_NS,
  service,
  startAgent,
  startNode,
  startNomad,
  startRedis,
  startServe,
  task,
  until,
} from "../lab/index.ts";
import { REPO } from "../lab/programs.ts";
import { watch } from "./watch.ts";

const describe = await describeWith("root", "mock_driver", "redis-server", "busybox");
const SECRET = "planted-in-a-check-41c9";

describe("Nomad's own checks, canaries and meta", () => {
  let lab, nomad, redis, node, agent, port;
  // Two services watch the one cluster: only the first asks the agent, and publishes meta.
  let feed, withoutAgent;
  /** What the checks get, by path. One that is not listed is left waiting. */
  const answers = new Map<string, number>();
  const asked = new Map<string, number>();
  const ARGS = ["--agent-url", AGENT_URL, "--meta", "role", "--meta", "team_*"];

  beforeAll(async () => {
    lab = await openLab();
    [nomad, redis] = await Promise.all([startNomad(lab), startRedis(lab)]);
    [node, feed, withoutAgent] = await Promise.all([
      startNode(nomad),
      watch(nomad, redis, { args: ARGS }),
      watch(nomad, redis),
    ]);
    agent = await startAgent(node);
    await until(async () => (await feed.api.get("/v1/status")).sources.every(({ state }) => state === "ok"));
    const server = createServer(({ url = "" }, response) => {
      asked.set(url, (asked.get(url) ?? 0) + 1);
      void until(() => answers.get(url)).then(
        (status) => response.writeHead(status).end(`${SECRET} ${asked.get(url)}`),
        () => {},
      );
    });
    port = await new Promise((resolve) => server.listen(0, lab.hostAddress, () => resolve(server.address().port)));
    lab.onClose(() => {
      server.closeAllConnections();
      server.close();
    });
  });
  afterAll(() => lab?.close());

  /** A service whose checks ask the test's server, at these paths. */
  const checked = (name, ...paths) =>
    service(name, "nomad", {
      Address: lab.hostAddress,
      PortLabel: "http",
      Checks: paths.map((Path) => ({ Name: Path, Type: "http", Path, Interval: SECOND_NS, Timeout: 3600 * SECOND_NS })),
    });
  /** Only one job at a time may ask for the server's port. */
  const onServerPort = () => ({ Networks: [{ ReservedPorts: [{ Label: "http", Value: port }] }] });
  const healthOf = (record) => Object.fromEntries(record.services.map(({ name, health }) => [name, health]));

  test("health follows each service's checks, with and without the agent, and only a change of status is an event", async () => {
    const shop = job("shop", {
      group: onServerPort(),
      services: [checked("web", "/a", "/b"), service("plain", "nomad")],
      tasks: [mockTask({}, { Services: [checked("${NOMAD_TASK_NAME}-admin", "/c")], ShutdownDelay: 3600 * SECOND_NS })],
    });
    const [{ ID }] = await nomad.run(shop);
    const shows = async (health, ready, services) => {
      for (const each of [feed, withoutAgent]) {
        const record = await each.shows(ID, {
          state: "running",
          health,
          ready,
          services: Object.entries(services).map(([name, health]) => ({ name, health })),
        });
        expect(healthOf(record)).toEqual(services);
      }
    };
    await shows("pending", false, { "main-admin": "pending", plain: "none", web: "pending" });
    answers.set("/a", 200).set("/b", 200).set("/c", 200);
    await shows("passing", true, { "main-admin": "passing", plain: "none", web: "passing" });
    for (const each of [feed, withoutAgent]) {
      const readiness = each.pubsub.events(ID).map(({ after }) => after.ready);
      expect(readiness.indexOf(true)).toBe(readiness.length - 1);
    }

    answers.set("/b", 500);
    await shows("failing", false, { "main-admin": "passing", plain: "none", web: "failing" });
    const events = feed.pubsub.events(ID).length;
    const before = asked.get("/b");
    await until(() => asked.get("/b") >= before + 2);
    answers.set("/b", 200).set("/c", 503);
    await shows("failing", false, { "main-admin": "failing", plain: "none", web: "passing" });
    // The two checks' changes come as one event or as two.
    expect(feed.pubsub.events(ID).length - events).toBeLessThanOrEqual(2);

    expect(JSON.stringify(await nomad.api.get(`/v1/client/allocation/${ID}/checks`))).toContain(SECRET);
    const everything = [
      await agent.api.text("/v1/client/allocations/net"),
      agent.process.log,
      feed.process.log,
      JSON.stringify(feed.pubsub.messages),
    ];
    expect(everything.join()).not.toContain(SECRET);

    expect(JSON.stringify([withoutAgent.pubsub.messages, withoutAgent.process.log])).not.toContain(SECRET);

    answers.set("/c", 200);
    await feed.shows(ID, { health: "passing", ready: true });
    await nomad.stop(shop);
    await nomad.inShutdownDelay(ID);
    await feed.shows(ID, { state: "stopping", ready: false, services: [] });
  });

  test("two services with Nomad's sample check are ready, though Nomad runs it once, also after a renaming", async () => {
    const Checks = [{ Name: "alive", Type: "tcp", Interval: SECOND_NS, Timeout: SECOND_NS }];
    const sample = (...names) =>
      job("sample", {
        ports: { http: 0 },
        services: names.map((name) => service(name, "nomad", { PortLabel: "http", Checks })),
        tasks: [task("raw_exec", { command: "python3", args: ["-m", "http.server", "${NOMAD_PORT_http}"] })],
      });
    const [{ ID }] = await nomad.run(sample("first", "second"));
    for (const names of [
      ["first", "second"],
      ["renamed", "second"],
    ]) {
      await nomad.submit(sample(...names));
      const services = names.map((name) => ({ name, health: "passing" }));
      for (const each of [feed, withoutAgent]) await each.shows(ID, { ready: true, services });
      expect(Object.keys(await nomad.api.get(`/v1/client/allocation/${ID}/checks`))).toHaveLength(1);
    }
    await nomad.stop(sample());
  });

  test("an allocation is not ready while only a prestart task runs, or its main task has crashed beside a sidecar", async () => {
    const gate = join(lab.directory, "prepared");
    const sh = (script, extra) => task("raw_exec", { command: "/bin/sh", args: ["-c", script] }, extra);
    const tasks = [
      sh(`while [ ! -e ${gate} ]; do sleep 0.1; done`, { Name: "prepare", Lifecycle: { Hook: "prestart" } }),
      mockTask({}, { Name: "sidecar", Lifecycle: { Hook: "prestart", Sidecar: true } }),
      sh(`while [ -e ${gate} ]; do sleep 0.1; done; exit 1`),
    ];
    const RestartPolicy = { Attempts: 1, Delay: 600 * SECOND_NS, Interval: 3600 * SECOND_NS, Mode: "delay" };
    const staged = job("staged", { tasks, services: [service("staged", "nomad")], group: { RestartPolicy } });
    await nomad.submit(staged);
    const { ID } = await until(async () => (await nomad.allocations(staged))[0]);
    async function isReady(ready) {
      await withoutAgent.shows(ID, { state: "running", ready, services: [{ name: "staged" }] });
      expect((await nomad.allocation(ID)).ClientStatus).toBe("running");
      const { allocations } = await withoutAgent.api.get("/v1/allocations?service=staged&ready=true");
      expect(allocations).toHaveLength(Number(ready));
    }
    await isReady(false);
    writeFileSync(gate, "");
    await isReady(true);
    rmSync(gate);
    await isReady(false);
  });

  test("a canary is one until it is promoted, and each allocation has its own version", async () => {
    const Update = { MaxParallel: 2, Canary: 2, HealthCheck: "task_states", MinHealthyTime: 1 };
    const version = (n) =>
      job("rolled", { count: 2, group: { Update }, tasks: [mockTask({}, { Env: { N: `${n}` } })] });
    const [old] = await nomad.run(version(0));
    const deployment = () => nomad.api.get("/v1/job/rolled/deployment");
    await until(async () => (await deployment()).Status === "successful");
    const canaries = await nomad.run(version(1));
    await feed.shows(old.ID, { jobVersion: 0, canary: false, health: "none", ready: true });
    for (const { ID } of canaries) await feed.shows(ID, { jobVersion: 1, canary: true, ready: true });

    await until(async () => (await deployment()).TaskGroups.web.HealthyAllocs === 2);
    await feed.flush();
    const DeploymentID = (await deployment()).ID;
    await nomad.api.put(`/v1/deployment/promote/${DeploymentID}`, { DeploymentID, All: true });
    for (const { ID } of canaries) await feed.shows(ID, { jobVersion: 1, canary: false, ready: true });
    await feed.drops(old.ID);

    // At no index may the job be left with nothing to route to.
    const records = new Map();
    let promoting = false;
    for (const { events } of feed.pubsub.messages) {
      for (const { id, after } of events) records.set(id, after);
      const rolled = [...records.values()].filter((record) => record?.job === "rolled" && record.ready);
      promoting ||= rolled.some(({ canary }) => canary);
      if (promoting) expect(rolled.filter(({ canary }) => !canary)).not.toEqual([]);
    }
  });

  test("only the meta that is asked for is published, and a writer with other keys reads the job again", async () => {
    const Meta = { role: "web", team_a: "red", password: SECRET };
    const [{ ID }] = await nomad.run(
      job("tagged", { tasks: [mockTask()], extra: { Meta }, group: { Meta: { role: "db" } } }),
    );
    expect((await feed.shows(ID, { state: "running" })).meta).toEqual({ role: "db", team_a: "red" });
    expect((await withoutAgent.shows(ID, { state: "running" })).meta).toEqual({});

    const start = (...args) =>
      startServe(lab, { args: ["--redis-prefix", "meta", ...args], env: { ...nomad.env, ...redis.env } });
    const writer = await start("--meta", "role");
    const standby = await start("--meta", "team_a");
    const selected = async (query) => {
      const { stale, allocations } = await standby.api.get(`/v1/allocations?${query}`);
      return !stale && allocations.map(({ meta }) => meta);
    };
    expect(await until(() => selected("meta.role=db"))).toEqual([{ role: "db" }]);
    expect((await standby.api.fetch("/v1/allocations?meta.team_a=red")).status).toBe(400);
    await writer.process.stop();
    expect(await until(() => selected("meta.team_a=red"))).toEqual([{ team_a: "red" }]);
    const stored = await redis.connect().hvals("{meta}:evidence");
    expect(stored.join()).toContain("team_a");
    expect(stored.join()).not.toContain(SECRET);
  });

  test("the manual's job is listed once its check passes", async () => {
    const page = readFileSync(join(REPO, "docs/health.md"), "utf8");
    const [hcl, command] = [/```hcl\n(.*?)```/s, /```sh\nallocwatch (.*?)\n```/s].map((block) => block.exec(page)[1]);
    const [{ ID }] = await nomad.run(await nomad.parse(hcl));
    await withoutAgent.shows(ID, { health: "passing" });
    expect(await lab.host.run([...ALLOCWATCH, ...command.split(" ")], withoutAgent.env)).toContain(ID.slice(0, 8));
  });

  test("the outputs tell one history", () => feed.expectOneHistory());
});
