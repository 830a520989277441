import { describe, expect, test } from "vitest";
import { withResults } from "../../src/evidence/checks.ts";
import { withRegistrations } from "../../src/evidence/claims.ts";
import { withChecks, withSighting } from "../../src/evidence/sightings.ts";
import { JobReader } from "../../src/sources/nomad/job.ts";
import { evidence } from "../model/samples.ts";
import { declared, RULES, recordOf, run, task } from "./steps.ts";

const registration = (provider, name, fields = {}, owner = "main") => ({
  key: `${owner}-${name}-6379`,
  version: 1,
  service: { name, provider, address: null, port: 6379, tags: [] },
  ...fields,
});
const verdict = (known, rules = RULES) => {
  const { health, ready } = recordOf(known, rules);
  return [health, ready];
};

describe("a service in Consul", () => {
  const known = (checks, fields = {}, more = {}, ...tasks) =>
    evidence(fields, { services: [declared({ checks, ...more })], tasks: [task("unknown"), ...tasks] });
  const OTHER = task("shared", { name: "other" });
  const OTHER_RUNS = { task: "other", phase: "running", endedUs: 0 };

  test.each([
    [0, { count: 0, failing: false }, "none", true],
    [0, { count: 0, failing: true }, "failing", false],
    [2, { count: 1, failing: false }, "pending", false],
    [2, { count: 1, failing: true }, "failing", false],
    [2, { count: 2, failing: false }, "passing", true],
    [2, undefined, "unobserved", true],
  ])("that declares %i checks, where Consul has %j, is %s", (count, checks, health, ready) => {
    const registered = withRegistrations(known(count), "consul", [registration("consul", "db", { checks })]);
    expect(verdict(registered)).toEqual([health, ready]);
    expect(recordOf(registered).services[0].health).toBe(health);
  });

  test("that is not registered is pending only while its registration is due", () => {
    expect(verdict(known(0))).toEqual(["pending", false]);
    expect(verdict(known(1, run("waiting")))).toEqual(["pending", false]);
    expect(verdict(known(1, { runs: [...run("dead").runs, OTHER_RUNS] }, {}, OTHER))).toEqual(["none", true]);
    expect(verdict(known(1, { state: "stopping" }))).toEqual(["unobserved", false]);
    const poststop = evidence(run("waiting"), { services: [declared()], tasks: [task("own", { poststop: true })] });
    expect(verdict(poststop)).toEqual(["none", true]);
  });

  test.each([
    [undefined, { consul: false }, "CONSUL_HTTP_ADDR"],
    [{ ns: "shop" }, {}, "namespace shop"],
    [undefined, { consulTenancy: { ns: "shop" } }, "namespace default"],
    [{ partition: "east" }, {}, "partition east"],
    [{ cluster: "second" }, {}, "cluster second"],
  ])("in %j, while we read %j, is unobserved and says why", (tenancy, rules, reason) => {
    expect(recordOf(known(1, {}, { tenancy }), { ...RULES, ...rules })).toMatchObject({
      addressStatus: "unobserved",
      health: "unobserved",
      ready: true,
      unobservedReason: expect.stringContaining(reason),
    });
  });

  test.each([
    [{ ns: "default" }, {}],
    [{ ns: "shop" }, { ns: "shop" }],
    [{ ns: "shop" }, { ns: "*" }],
    [undefined, { partition: "east" }],
  ])("in %j, while we read %j, is waited for", (tenancy, consulTenancy) => {
    const record = recordOf(known(1, {}, { tenancy }), { ...RULES, consulTenancy });
    expect([record.addressStatus, record.health, record.unobservedReason]).toEqual(["pending", "pending", undefined]);
  });

  test("counts where it is found, as when Nomad's community edition ignores the job's namespace", () => {
    const failing = registration("consul", "db", { checks: { count: 1, failing: true } });
    const record = recordOf(withRegistrations(known(1, {}, { tenancy: { ns: "shop" } }), "consul", [failing]));
    expect([record.health, record.unobservedReason]).toEqual(["failing", undefined]);
  });
});

describe("Nomad's own checks", () => {
  const native = (name, owner = "main") => declared({ provider: "nomad", name, task: owner, checks: 1 });
  const result = (task, service, status) => ({ task, service, status });
  function healths(services, registrations, results) {
    const known = withRegistrations(evidence({}, { services }), "nomad", registrations);
    return recordOf(withChecks(withSighting(known, undefined, true), results)).services.map(({ health }) => health);
  }
  const db = registration("nomad", "db");

  test.each([
    ["an agent that does not see them", undefined, "unobserved"],
    ["no result yet", [], "pending"],
    ["only another task's result", [result("other", "db", "passing")], "pending"],
    ["one of two failing", [result("main", "db", "passing"), result("main", "db", "failing")], "failing"],
    [
      "a result that cannot be decoded",
      [result("main", "db", "passing"), result(null, null, "unobserved")],
      "unobserved",
    ],
  ])("with %s", (_, results, health) => {
    expect(healths([native("db")], [db], results)).toEqual([health]);
  });

  test("of a task's service are not those of the group's service of the same name", () => {
    const registrations = [
      { ...registration("nomad", "db", {}, "group-web"), service: { ...db.service, port: 1 } },
      db,
    ];
    const results = [result(null, "db", "passing"), result("main", "db", "failing")];
    expect(healths([native("db", null), native("db")], registrations, results)).toEqual(["passing", "failing"]);
  });

  test("of another service are not taken for those of one whose name is a variable", () => {
    const services = [native("db"), native("${meta.name}")];
    const results = [result("main", "db", "passing")];
    expect(healths(services, [db, registration("nomad", "web")], results)).toEqual(["passing", "pending"]);
  });
});

describe("results that name the check", () => {
  const alive = (fields = {}) => ({ Name: "alive", Type: "tcp", Interval: 1e10, Timeout: 2e9, ...fields });
  const native = (Name, ...Checks) => ({ Name, Provider: "nomad", PortLabel: "6379", Checks });
  const result = (service, name, status) => ({ task: null, service, name, status });
  function healths(Services, results, names = Services.map(({ Name }) => Name)) {
    const spec = new JobReader([]).parse({ TaskGroups: [{ Name: "web", Services }] }).groups.get("web");
    const registrations = names.map((name) => registration("nomad", name, {}, "group-web"));
    const known = withResults(withRegistrations(evidence({}, spec), "nomad", registrations), results);
    return recordOf(known).services.map(({ health }) => health);
  }

  test("count for every service that declares it alike, and for no other", () => {
    const services = [
      native("a", alive(), alive({ Name: "deep" })),
      native("b", alive()),
      native("c", alive({ Timeout: 1 })),
    ];
    const results = [result("a", "alive", "passing"), result("a", "deep", "failing")];
    expect(healths(services, results)).toEqual(["failing", "passing", "pending"]);
    expect(healths(services, [result("b", "alive", "failing"), result("c", "alive", "passing")])).toEqual([
      "failing",
      "failing",
      "passing",
    ]);
  });

  test("follow a service that was renamed in place", () => {
    const results = [result("old", "alive", "passing"), result("other", "alive", "failing")];
    expect(healths([native("new", alive()), native("other", alive({ Timeout: 1 }))], results)).toEqual([
      "passing",
      "failing",
    ]);
  });

  test("tell apart two services whose names are variables", () => {
    const services = [native("${meta.a}", alive()), native("${meta.b}", alive({ Timeout: 1 }))];
    const results = [result("a", "alive", "passing"), result("b", "alive", "failing")];
    expect(healths(services, results, ["a", "b"])).toEqual(["passing", "failing"]);
  });
});

test.each([
  ["only a prestart task runs", { main: "waiting", side: "running" }, false],
  ["the main task has ended beside a sidecar", { main: "dead", side: "running" }, false],
  ["one of two main tasks waits to restart", { main: "running", second: "waiting" }, false],
  ["one of two main tasks has finished", { main: "running", second: "dead" }, true],
  ["only a sidecar waits to restart", { main: "running", side: "waiting" }, true],
])("ready, when %s", (_, phases, ready) => {
  const tasks = Object.keys(phases).map((name) =>
    task("shared", { name, ...(name === "side" && { lifecycle: true }) }),
  );
  const runs = Object.entries(phases).map(([task, phase]) => ({ task, phase, endedUs: 0 }));
  const known = evidence({ runs }, { tasks, services: [declared({ task: null, checks: 0 })] });
  const record = recordOf(withRegistrations(known, "consul", [registration("consul", "db", {}, "group-web")]));
  expect([record.ready, record.services[0].health]).toEqual([ready, ready ? "none" : "pending"]);
});
