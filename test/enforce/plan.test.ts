import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { Memo } from "../../src/agent/enforce/plan/memo.ts";
import { plan } from "../../src/agent/enforce/plan/plan.ts";
import { Ungovernable } from "../../src/agent/enforce/plan/ungovernable.ts";
import { NOTHING_UNCONFIRMED } from "../../src/agent/enforce/rules/unconfirmed.ts";
import { updated } from "../../src/agent/enforce/rules/updates.ts";
import { guardTable } from "../../src/agent/enforce/tables/guards.ts";
import { parseCidr } from "../../src/model/ip.ts";
import { changes } from "../../src/nftables/table.ts";
import { closingRule } from "../../src/protocol/chain.ts";

const CLOSED = { rules: expect.arrayContaining([expect.objectContaining({ action: "deny", mode: "enforce" })]) };
const listed = (id, nodeScoped, more = {}) => ({
  id,
  role: id,
  clusterScoped: [],
  nodeScoped,
  ports: [],
  onHost: false,
  peerOf: [],
  ingress: null,
  egress: null,
  ...more,
});
const namespace = (allocationId, addresses, more = {}) => ({
  allocationId,
  task: null,
  runtime: null,
  interfaces: [{ name: "eth0", addresses }],
  ...more,
});
const DENY = closingRule("default/db", "enforce");
const RULE = { ...DENY, line: 1, action: "allow", any: false, peers: "api" };

/** These sets, and the class `db`, which admits the list `api`. */
function rulesOf(sets) {
  const all = { "chain:db": [{ direction: "ingress", rules: [RULE, DENY] }], "sources:api": [], ...sets };
  // What `listed` gives has the fields of both.
  all.roles ??= sets.allocations ?? [];
  const text = (each) => (typeof each === "string" ? each : JSON.stringify(each));
  const whole = Object.entries(all).map(([set, add]) => ({ set, whole: true, add: add.map(text), version: "v" }));
  return updated(null, whole, 1);
}

function planned(sets, namespaces, newcomers = {}, node = ["192.0.2.1"], bridges = []) {
  const identify = (id) => newcomers[id] ?? null;
  const [rules, unconfirmed] = [rulesOf(sets), NOTHING_UNCONFIRMED];
  return plan({
    rules,
    unconfirmed,
    ownTag: "@own",
    namespaces,
    host: { groups: [], parent: null, listeners: new Map() },
    node,
    bridges,
    identify,
    memo: new Memo(),
  });
}

test("rules that lack an allocation's role are refused, and do not leave it open", () => {
  const allocations = [listed("db", ["172.17.0.2"], { ingress: "db" })];
  expect(() => rulesOf({ allocations, roles: [] })).toThrow("the rules lack the role of the allocation db");
});

const keysOf = (map) => map(4).map((element) => element.split(" :")[0]);

beforeEach(() => void vi.useFakeTimers());
afterEach(() => void vi.useRealTimers());

test("a newcomer is closed only in the directions that govern it, and one that cannot be identified in all", () => {
  const governed = [
    { namespace: "shop", job: ["db"], ingress: true, egress: false },
    { namespace: "bank", ingress: false, egress: true },
  ];
  const of = (job) => ({ namespace: "shop", job, parentJob: null, group: "g", meta: {}, ports: [] });
  const namespaces = ["db", "web", "unknown"].map((id) => namespace(id, []));
  expect(
    planned({ governed }, namespaces, { db: of("db"), web: of("web") }).workloads.map(({ rules }) => rules),
  ).toMatchObject([
    { ingress: CLOSED, egress: null },
    { ingress: null, egress: null },
    { ingress: CLOSED, egress: CLOSED },
  ]);
});

test("an address whose owner has let go of it is in no set on this node, and is held back from the next one", () => {
  const allocations = [
    listed("gone", ["172.17.0.2"], { peerOf: ["api"] }),
    listed("api", ["172.17.0.3"], { peerOf: ["api"] }),
    listed("db", ["172.17.0.4"], { ingress: "db" }),
  ];
  const namespaces = [namespace("db", ["172.17.0.4"]), namespace("api", ["172.17.0.3"]), namespace("heir", [])];
  const { workloads } = planned({ allocations, "sources:api": ["10.0.0.1"], "members:db": [] }, namespaces);
  expect(workloads[0].rules.ingress.rules[1].addresses.members(4)).toEqual(["10.0.0.1", "172.17.0.3"]);
  expect(workloads.map(({ rules }) => rules.heldBack)).toEqual([[], [], ["172.17.0.2", "172.17.0.3"]]);
});

test("a start on a bridge changes nothing for the namespaces that wait for their network", () => {
  const governed = [{ namespace: "shop", job: ["db"], ingress: true, egress: false }];
  const peer = (id, ip) => ({ ...listed(id, [], { peerOf: ["api"] }), nodeScoped: [ip] });
  const allocations = [peer("bridged", "172.17.0.2"), peer("ptp", "10.88.0.2"), listed("db", [], { ingress: "db" })];
  const sets = { governed, allocations, "members:db": [] };
  const { workloads } = planned(sets, [namespace("heir", [])], {}, ["192.0.2.1"], [parseCidr("172.17.0.1/16")]);
  expect(workloads[0].rules.heldBack).toEqual(["10.88.0.2"]);
});

test("a workload's rules govern neither the node's address nor a port that it merely names", () => {
  const ports = [{ label: "ssh", hostIps: ["192.0.2.1"], hostPort: 22, port: 22 }];
  const allocations = [listed("db", ["10.0.0.1"], { ingress: "db", ports })];
  const { guards } = planned({ allocations }, [namespace("db", ["10.0.0.1", "192.0.2.1"])]);
  expect([keysOf(guards.addresses), keysOf(guards.ports)]).toEqual([["10.0.0.1"], []]);
});

test("the guard of a container stands while its runtime cannot be asked", () => {
  const { guards } = planned({ allocations: [listed("db", ["172.17.0.2"], { ingress: "db" })] }, []);
  expect(keysOf(guards.addresses)).toEqual(["172.17.0.2"]);
});

test("a new peer changes a guard's set, and not the name of its chain", () => {
  const allocations = [listed("db", ["172.17.0.2"], { ingress: "db" })];
  const [before, after] = [["10.0.0.1"], ["10.0.0.1", "10.0.0.2"]].map((peers) =>
    guardTable({ ...planned({ allocations, "sources:api": peers }, []).guards, hostNetwork: null }),
  );
  expect(changes("t", changes("t", null, before).after, after).commands).toEqual([
    expect.stringMatching(/^add element inet t peers_\w+_v4 { 10.0.0.2 }$/),
  ]);
});

test("gVisor cannot be governed, nor can what has an address and still no namespace; what is yet to start may be", () => {
  const ungovernable = new Ungovernable();
  const allocations = [listed("vm", ["10.0.0.1"]), listed("pulling", [], { ingress: "db" })];
  const namespaces = [namespace("sandboxed", [], { runtime: "runsc" }), namespace("gpu", [], { runtime: "nvidia" })];
  const found = () => ungovernable.find(allocations, namespaces, { allocations: [] }).map(({ id }) => id);
  expect(found()).toEqual(["sandboxed"]);
  vi.advanceTimersByTime(3_000);
  expect(found()).toEqual(["vm", "sandboxed"]);
});

test.each(["10.0.0.1 }; flush ruleset", "db.example.com", "fe80::1%eth0"])(
  "rules with the address %j are refused",
  (ip) => {
    expect(rulesOf({ "sources:api": ["10.0.0.1"], "members:db": ["@a 10.0.0.1"] }).index).toBe(1);
    for (const sets of [
      { "sources:api": [ip] },
      { "members:db": [`@a ${ip}`] },
      { allocations: [listed("a", [ip])] },
    ]) {
      expect(() => rulesOf(sets)).toThrow(/cannot be read|not an IP/);
    }
  },
);

test("`own-node` does not lead to a neighbour by the node's inner addresses, unless the port there is the node's", () => {
  const port = (hostPort, more) => ({ label: "p", port: 80, hostPort, hostIps: ["192.0.2.1"], ...more });
  const sets = {
    nodes: [{ id: "n1", tag: "@own", name: "one", addresses: ["192.0.2.1"] }],
    allocations: [
      listed("api", ["172.26.64.2"], { egress: "out" }),
      listed("db", ["172.26.64.3"], { ports: [port(25_432), port(8_500, { exceptIps: ["127.0.0.1"] })] }),
    ],
    "chain:out": [{ direction: "egress", rules: [{ ...RULE, peers: null, ownNode: true }, DENY] }],
  };
  const namespaces = [namespace("api", ["172.26.64.2"]), namespace("db", ["172.26.64.3"])];
  const { rules } = planned(sets, namespaces, {}, ["127.0.0.1", "172.26.64.1", "192.0.2.1"]).workloads[0].rules.egress;
  const excepted = rules.find((rule) => rule.exceptEndpoints).exceptEndpoints.members(4);
  expect(excepted.filter((each) => each.includes(" . 6 . ")).sort()).toEqual([
    "127.0.0.1 . 6 . 25432",
    "172.26.64.1 . 6 . 25432",
    "172.26.64.1 . 6 . 8500",
    "192.0.2.1 . 6 . 25432",
    "192.0.2.1 . 6 . 8500",
  ]);
});
