import { describe, expect, test } from "vitest";
import { withRegistrations } from "../../src/evidence/claims.ts";
import { withChecks, withSighting } from "../../src/evidence/sightings.ts";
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
  const known = (checks, fields = {}, more = {}) => evidence(fields, { services: [declared({ checks, ...more })] });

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
    expect(verdict(known(1, run("dead")))).toEqual(["none", true]);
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
