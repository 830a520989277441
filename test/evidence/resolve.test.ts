import { describe, expect, test } from "vitest";
import { withRegistrations } from "../../src/evidence/claims.ts";
import { withSighting } from "../../src/evidence/sightings.ts";
import { parseCidr } from "../../src/model/ip.ts";
import { evidence, NODE } from "../model/samples.ts";
import { at, declared, driver, ipsOf, link, placed, RULES, recordOf, registered, run, sighted, task } from "./steps.ts";

test.each([
  ["a task on the host's network", {}, { tasks: [task("shared")] }, "host"],
  [
    "a group network with no report yet",
    { state: "starting" },
    { network: "bridge", tasks: [task("shared")] },
    "pending",
  ],
  [
    "a group network that runs with no address reported",
    {},
    { network: "cni/l2", tasks: [task("shared")] },
    "unobserved",
  ],
  ["a group with no network at all", {}, { network: "none", tasks: [task("shared")] }, "known"],
  ["a driver's task that has not started", run("waiting"), {}, "pending"],
  ["a driver's task with no service and no agent", {}, {}, "unobserved"],
  ["a driver's task whose registration is due", {}, { services: [declared()] }, "pending"],
  ["a driver's task with a service in auto mode", {}, { services: [declared({ origin: "auto" })] }, "unobserved"],
  [
    "a group's address beside an unseen container",
    { ips: ["10.0.0.1"] },
    { network: "bridge", tasks: [task("own")] },
    "unobserved",
  ],
  [
    "a poststop container that waits",
    run("waiting"),
    { tasks: [task("own", { poststop: true }), task("shared", { name: "b" })] },
    "host",
  ],
  [
    "a prestart container that has finished",
    run("dead"),
    { tasks: [task("own"), task("shared", { name: "b" })] },
    "host",
  ],
])("the address status of %s", (_, placement, spec, status) => {
  expect(recordOf(evidence(placement, spec)).addressStatus).toBe(status);
});

test("a registration in a Consul that we do not read is not waited for", () => {
  expect(recordOf(evidence({}, { services: [declared()] }), { ...RULES, consul: false }).addressStatus).toBe(
    "unobserved",
  );
});

test("the operator's narrowest range decides the scope", () => {
  const scopes = [
    { cidr: parseCidr("10.0.0.0/24"), scope: "cluster" },
    { cidr: parseCidr("10.0.0.0/8"), scope: "node" },
  ];
  const scopeOf = (ip, network) =>
    recordOf(evidence({ ips: [ip] }, { network }), { ...RULES, scopes }).addresses[0].scope;
  expect([scopeOf("10.0.0.1", "bridge"), scopeOf("10.9.0.1", "cni/a"), scopeOf("172.26.64.2", "bridge")]).toEqual([
    "cluster",
    "node",
    "node",
  ]);
});

describe("a registration", () => {
  const start = evidence({}, { services: [declared()] });

  test.each([
    ["in driver mode", [declared()], "10.0.0.5", ["10.0.0.5"]],
    ["in auto mode", [declared({ origin: "auto" })], "FD00:0::5", ["fd00::5"]],
    ["whose name the node fills in", [declared({ name: "${meta.kind}" })], "10.0.0.5", ["10.0.0.5"]],
    ["in host mode, or with a typed address", [declared({ origin: "other" })], "10.0.0.5", []],
    [
      "that either of two services could have made",
      [declared(), declared({ name: "${x}", origin: "other" })],
      "10.0.0.5",
      [],
    ],
    ["that the job does not declare", [declared({ name: "other" })], "10.0.0.5", []],
    ["of the other provider", [declared({ provider: "nomad" })], "10.0.0.5", []],
    ["of the host's port address", [declared({ origin: "auto" })], "192.0.2.11", []],
    ["of the node's address", [declared({ origin: "auto" })], NODE.address, []],
    ["of a name", [declared()], "db.example.com", []],
    ["of loopback", [declared()], "127.0.0.1", []],
    ["that is blank", [declared()], null, []],
  ])("%s", (_, services, advertised, ips) => {
    const record = recordOf(registered(evidence({}, { services }), advertised));
    expect(record.addresses.map(({ ip }) => ip)).toEqual(ips);
    expect(record.services.map(({ address }) => address)).toEqual([advertised]);
  });

  test("that a service with a variable could have made counts once that service's own is seen", () => {
    const both = evidence({}, { services: [declared(), declared({ name: "${x}", origin: "other" })] });
    const alone = registered(both, "10.0.0.5");
    const [own] = alone.registrations;
    const other = {
      key: "main-cache-6379",
      version: 2,
      service: { ...own.service, name: "cache", address: "10.9.9.9" },
    };
    const decided = withRegistrations(placed(alone, { modifyIndex: 11 }), "consul", [own, other]);
    expect(ipsOf(decided)).toEqual(["10.0.0.5"]);
    expect(ipsOf(placed(registered(decided), { modifyIndex: 12 }))).toEqual(["10.0.0.5"]);
    // Once the job has changed, nothing tells any more which of the two made it.
    expect(ipsOf(registered(placed(alone, { spec: start.placement.spec }), "10.0.0.5"))).toEqual([]);
  });

  test("leaves its address behind until the run ends", () => {
    const gone = registered(registered(start, "10.0.0.5"));
    expect(recordOf(gone)).toMatchObject({ services: [], addresses: [{ ip: "10.0.0.5", sources: ["consul"] }] });
    expect(ipsOf(placed(gone, run("waiting", 5)))).toEqual([]);
  });

  test("that outlives its run proves nothing of the next", () => {
    const next = registered(placed(registered(start, "10.0.0.5"), run("running", 5)), "10.0.0.5");
    expect(ipsOf(next)).toEqual([]);
    expect(ipsOf(registered(next, "10.0.0.5", 2))).toEqual(["10.0.0.5"]);
  });

  test("that comes before Nomad's report of the start counts from then", () => {
    const early = registered(placed(start, run("waiting")), "10.0.0.5");
    expect(ipsOf(early)).toEqual([]);
    expect(ipsOf(placed(early, run("running")))).toEqual(["10.0.0.5"]);
  });

  test("of a new address that comes before Nomad's report of the restart is kept through it", () => {
    const early = registered(registered(start, "10.0.0.5"), "10.0.0.6", 2);
    expect(ipsOf(early)).toEqual(["10.0.0.6"]);
    const restarted = placed(early, run("running", 5));
    expect(ipsOf(restarted)).toEqual(["10.0.0.6"]);
    expect(ipsOf(placed(restarted, run("running", 9)))).toEqual([]);
  });

  test("of the same address that comes before Nomad's report of the restart counts once it is read again", () => {
    const restarted = placed(registered(registered(start, "10.0.0.5"), "10.0.0.5", 2), run("running", 5));
    expect(ipsOf(restarted)).toEqual([]);
    expect(ipsOf(registered(restarted, "10.0.0.5", 2))).toEqual(["10.0.0.5"]);
  });

  test("of a typed address does not become the driver's when the job changes in place", () => {
    const typed = registered(evidence({}, { services: [declared({ origin: "other" })] }), "10.9.9.9");
    expect(ipsOf(registered(placed(typed, { spec: start.placement.spec }), "10.9.9.9"))).toEqual([]);
    expect(ipsOf(placed(registered(start, "10.9.9.9"), { spec: typed.placement.spec }))).toEqual([]);
  });
});

describe("an agent's sighting", () => {
  const group = evidence({ ips: ["10.0.0.9"] }, { network: "cni/multi", tasks: [task("shared")] });

  test("is listed IPv4 first, then the one that Nomad reports, then in numeric order", () => {
    const { addresses } = recordOf(
      sighted(group, [link("eth0", "fd00::1", "10.0.0.10", "10.0.0.9"), link("eth1", "10.0.0.2")]),
    );
    expect(addresses.map(({ ip, sources }) => `${ip} ${sources}`)).toEqual([
      "10.0.0.9 agent,nomad",
      "10.0.0.2 agent",
      "10.0.0.10 agent",
      "fd00::1 agent",
    ]);
  });

  test("replaces Nomad's address, until Nomad reports another", () => {
    const seen = sighted(group, [link("eth0", "10.0.0.2")], {});
    expect(ipsOf(seen)).toEqual(["10.0.0.2"]);
    expect(ipsOf(placed(seen, { modifyIndex: 11 }))).toEqual(["10.0.0.2"]);
    expect(ipsOf(placed(seen, { ips: ["10.0.0.3"] }))).toEqual(["10.0.0.3"]);
  });

  test("from before CNI had finished takes nothing away", () => {
    expect(ipsOf(sighted(group, []))).toEqual(["10.0.0.9"]);
  });

  test("from before its node restarted does not come back when a new writer reads the stored report", () => {
    const report = (known) => sighted(known, [link("eth0", "10.0.0.9")], {});
    const restarted = placed(report(group), { ips: ["10.0.0.10"], ...run("running", 101e6) });
    expect(ipsOf(report(restarted))).toEqual(["10.0.0.10"]);
    expect(ipsOf(sighted(restarted, [link("eth0", "10.0.0.11")], { startedAt: at(102) }))).toEqual(["10.0.0.11"]);
  });

  test.each([
    ["has seen it refused", { duplicates: ["fd00::9"], tasks: [] }],
    [
      "sees a task running without it",
      { tasks: [{ name: "main", startedAt: "2026-01-01T00:00:00Z", interfaces: null }] },
    ],
  ])("removes an address that Nomad reports when it %s, whichever of the two speaks first", (_, fields) => {
    const starting = placed(group, { state: "starting", ips: [] });
    const seen = (known) => withSighting(known, { id: "a", interfaces: [link("eth0", "10.0.0.9")], ...fields }, true);
    const reported = (known) => placed(known, { ips: ["10.0.0.9", "fd00::9"] });
    expect([ipsOf(seen(reported(starting))), ipsOf(reported(seen(starting)))]).toEqual([["10.0.0.9"], ["10.0.0.9"]]);
  });

  test("tells what a container's mode turned out to be", () => {
    const known = evidence({}, { tasks: [task("own")] });
    const status = (main) => recordOf(sighted(known, null, main)).addressStatus;
    expect([status({}), status({ interfaces: [] }), status({ interfaces: [], onHost: true })]).toEqual([
      "unobserved",
      "known",
      "host",
    ]);
  });

  test("of libvirt's default network is node-scoped, unless a container has it", () => {
    const scope = (network, ip) =>
      recordOf(sighted(evidence({}, { tasks: [task(network)] }), null, driver(ip))).addresses[0].scope;
    expect([
      scope("unknown", "192.168.122.7"),
      scope("unknown", "192.168.12.7"),
      scope("own", "192.168.122.7"),
    ]).toEqual(["node", "cluster", "cluster"]);
  });

  test("stands when the agent says nothing, and lapses with the run", () => {
    const seen = withSighting(sighted(evidence(), null, driver("10.0.0.5")), undefined, false);
    expect(ipsOf(sighted(seen, null))).toEqual(["10.0.0.5"]);
    expect(ipsOf(placed(seen, run("running", 101e6)))).toEqual([]);
  });

  test("replaces a registration", () => {
    const known = registered(evidence({}, { services: [declared()] }), "10.0.0.5");
    expect(recordOf(sighted(known, null, driver("10.0.0.5"))).addresses[0].sources).toEqual(["agent", "consul"]);
    expect(ipsOf(sighted(known, null, driver("10.0.0.6")))).toEqual(["10.0.0.6"]);
    expect(ipsOf(sighted(known, null, { ...driver("10.0.0.5"), interfaces: [] }))).toEqual([]);
  });

  test("of a driver that gave no address means the host's network", () => {
    expect(recordOf(sighted(evidence(), null, {})).addressStatus).toBe("host");
  });

  test("never lists the host's address, or one address twice", () => {
    const seen = sighted(group, [link("eth0", "10.0.0.9", NODE.address)], driver("10.0.0.9"));
    expect(recordOf(seen).addresses).toMatchObject([{ ip: "10.0.0.9", kind: "alloc" }]);
  });
});

test("an unobserved address is said to be node-scoped only where the job shows it", () => {
  const scopeOf = (spec) => recordOf(evidence({}, spec)).unobservedScope;
  const onDefault = { ...task("own"), scope: "node" };
  expect(scopeOf({ tasks: [onDefault] })).toBe("node");
  expect(scopeOf({ tasks: [onDefault, { ...task("own"), name: "other" }] })).toBeUndefined();
  expect(scopeOf({ network: "cni/l2", tasks: [{ ...task("shared"), scope: "node" }] })).toBeUndefined();
});
