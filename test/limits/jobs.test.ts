import { afterAll, beforeAll, expect, test } from "vitest";
import { benchJob } from "../bench/fleet.ts";
import { startFleet } from "../bench/rig.ts";
import { commandLine } from "../cli/cli.ts";
import { describeWith, openLab, service, startRedis, startServe, task, until } from "../lab/index.ts";

const describe = await describeWith("nomad", "redis-server");

/** A third of the shipped job's heap, so that a hundred allocations do here what several hundred do there. */
const NODE_OPTIONS = "--max-old-space-size=128";
const COUNT = 100;
const HUGE = "x".repeat(500_000);
const many = (length, each) => Array.from({ length }, (_, n) => each(n));

describe("jobs that put too much into their records, on a real server with simulated nodes", () => {
  let lab, fleet, cli, serve;
  /** What the record of each job's allocations must show, by the job's first allocation. */
  const expected = new Map();

  beforeAll(async () => {
    lab = await openLab();
    let nomad, redis;
    [{ nomad, fleet }, redis, cli] = await Promise.all([startFleet(lab), startRedis(lab), commandLine(lab)]);
    await fleet.register(20);
    const env = { ...nomad.env, ...redis.env, NODE_OPTIONS };
    serve = await startServe(lab, { argv: cli.argv, env, args: ["--meta", "*"] });
  });
  afterAll(() => lab?.close());

  /** Runs the job. `registered` gives the services that an allocation's node registers for it. */
  async function run(spec, registered = () => []) {
    const { EvalID } = await fleet.api.put("/v1/jobs", { Job: spec });
    const stubs = await until(async () => {
      const all = await fleet.api.get(`/v1/evaluation/${EvalID}/allocations`);
      return all.length === spec.TaskGroups[0].Count && all;
    });
    const placed = stubs.map(({ ID, NodeID }) => ({ id: ID, job: spec.ID, nodeId: NodeID, ip: fleet.nextIp() }));
    for (const each of placed) {
      await fleet.report([each]);
      await fleet.registerServices(each, registered(each));
    }
    return placed;
  }

  const shows = ({ id, ip }, fields) =>
    serve.process.until(async () => {
      const { stale, allocation } = await serve.api.get(`/v1/allocation/${id}`);
      expect([stale, allocation]).toMatchObject([false, { addresses: [{ ip }], ...fields }]);
      return allocation;
    });

  const plain = (name) => service(name, "nomad");
  const ports = (count) => ({
    Networks: [{ Mode: "cni/frontend", DynamicPorts: many(count, (n) => ({ Label: `p${n}` })) }],
  });
  const tasks = (count) => ({
    Tasks: many(count, (n) =>
      task("raw_exec", { command: "/bin/true" }, { Name: `t${n}`, Resources: { CPU: 1, MemoryMB: 10 } }),
    ),
  });

  test.for([
    [
      "a long value of meta",
      { extra: { Meta: { role: HUGE, team: "a" } } },
      { overLimit: ["meta"], meta: { team: "a" } },
    ],
    [
      "many keys of meta",
      { count: 20, extra: { Meta: Object.fromEntries(many(20_000, (n) => [`key${n}`, "v"])) } },
      { overLimit: ["meta"] },
    ],
    [
      "a long name",
      { count: 20, group: { Name: HUGE } },
      { overLimit: ["names"], group: expect.stringMatching(/^x{247}…\w{8}$/) },
    ],
    ["many ports", { count: 20, group: ports(1_200) }, { overLimit: ["ports"], ports: { length: 1_000 } }],
    ["many tasks", { count: 2, group: tasks(150) }, { overLimit: ["tasks"], ready: false }],
    [
      "many services",
      { count: 2, group: { Services: many(300, (n) => plain(`s${n}`)) } },
      { overLimit: ["services"], ready: false, services: { length: 100 } },
      () => many(300, (n) => ({ name: `s${n}` })),
    ],
    [
      "long tags",
      { group: { Services: [plain("tagged")] } },
      { overLimit: ["tags"], ready: true, services: [{ name: "tagged", tags: [] }] },
      ({ id }) => [{ name: "tagged", tags: [id + HUGE] }],
    ],
    [
      "all that fits",
      {
        count: 20,
        group: { ...ports(1_000), Services: [plain("full")] },
        extra: { Meta: { k: HUGE.slice(0, 16_383) } },
      },
      {
        ready: true,
        ports: { length: 1_000 },
        meta: { k: HUGE.slice(0, 16_383) },
        services: [{ tags: { length: 500 } }],
      },
      ({ id }) => [{ name: "full", tags: many(500, (n) => `${id}-${n}`.padEnd(65, "x")) }],
    ],
  ])("%s", async ([, options, fields, registered]) => {
    const placed = await run(benchJob(lab.uniqueName("large"), { count: COUNT, ...options }), registered);
    expected.set(placed[0], fields);
    const record = await shows(placed.at(-1), fields);
    expect(record.overLimit).toEqual(fields.overLimit);
    const [neighbour] = await run(benchJob(lab.uniqueName("small"), { group: { Services: [plain("small")] } }), () => [
      { name: "small", tags: ["a"] },
    ]);
    expected.set(neighbour, { ready: true, services: [{ tags: ["a"] }] });
    await shows(neighbour, expected.get(neighbour));
  });

  test("a job with a long ID goes when it is purged", async () => {
    const ID = "j".repeat(5_000);
    const [placed] = await run(benchJob(ID));
    await shows(placed, { overLimit: ["names"] });
    await fleet.api.delete(`/v1/job/${ID}?purge=true`);
    await until(async () => (await serve.api.fetch(`/v1/allocation/${placed.id}`)).status === 404);
  });

  test("the same records are there after a restart, and after a cold start", async () => {
    const { allocations } = await serve.api.get("/v1/allocations");
    const same = async () => {
      const fresh = await serve.process.until(async () => {
        const answer = await serve.api.get("/v1/allocations");
        return !answer.stale && answer;
      });
      expect(fresh.allocations).toHaveLength(allocations.length);
      for (const [n, record] of allocations.entries()) expect(fresh.allocations[n]).toEqual(record);
    };
    await serve.process.restart();
    await same();
    await serve.process.stop();
    const { NOMAD_ADDR } = serve.process.options.env;
    serve = await startServe(lab, { argv: cli.argv, env: { NOMAD_ADDR, NODE_OPTIONS }, args: ["--meta", "*"] });
    await same();
  });

  test("doctor counts them, and status says what follows", async () => {
    const [[{ id }]] = expected;
    expect((await cli.run(["status", id], serve.env)).stdout).toMatch(/past the limit on meta.*kept closed/s);
    expect((await cli.run(["doctor"], { ...serve.process.options.env, ...serve.env })).stdout).toMatch(/warn +limits/);
  });
});
