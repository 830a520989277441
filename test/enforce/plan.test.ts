import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { plan } from "../../src/agent/enforce/plan.ts";
import { Reservations, reservedIn } from "../../src/agent/enforce/reuse.ts";
import { Ungovernable } from "../../src/agent/enforce/ungovernable.ts";
import { nodeRulesSchema } from "../../src/protocol/node-rules.ts";

const CLOSED = { mode: "enforce", rules: [] };
const listed = (id, addresses, more = {}) => ({
  id,
  addresses,
  mapped: [],
  peer: false,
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
const RULES = {
  index: 1,
  version: "v",
  stale: false,
  allocations: [],
  guards: [],
  sets: {},
  endpointSets: {},
  selectorsVersion: "s",
  selectors: [],
};

function planned(given, namespaces, newcomers = {}) {
  const rules = { ...RULES, ...given };
  const identify = (id) => newcomers[id] ?? null;
  return plan({ rules, namespaces, reservations: reservedIn(rules.allocations), node: ["192.0.2.1"], identify });
}

beforeEach(() => void vi.useFakeTimers());
afterEach(() => void vi.useRealTimers());

test("a newcomer is closed only in the directions that govern it, and one that cannot be identified in all", () => {
  const selectors = [
    { namespace: "shop", job: ["db"], ingress: true, egress: false },
    { namespace: "bank", ingress: false, egress: true },
  ];
  const of = (job) => ({ namespace: "shop", job, parentJob: null, group: "g", meta: {}, mapped: [] });
  const namespaces = ["db", "web", "unknown"].map((id) => namespace(id, []));
  expect(
    planned({ selectors }, namespaces, { db: of("db"), web: of("web") }).workloads.map(({ rules }) => rules),
  ).toMatchObject([
    { ingress: CLOSED, egress: null },
    { ingress: null, egress: null },
    { ingress: CLOSED, egress: CLOSED },
  ]);
});

test("an address whose owner has let go of it has no right on this node, and holds its next holder back", () => {
  const rules = {
    allocations: [
      listed("gone", ["172.17.0.2"], { peer: true }),
      listed("api", ["172.17.0.3"], { peer: true }),
      listed("heir", []),
    ],
    sets: { api: ["172.17.0.2", "172.17.0.3", "10.0.0.1"] },
  };
  const { peers, senders, workloads } = planned(rules, [
    namespace("api", ["172.17.0.3"]),
    namespace("heir", ["172.17.0.2"]),
  ]);
  expect([...peers.addresses("api")[4]]).toEqual(["172.17.0.3", "10.0.0.1"]);
  expect([...senders.addresses("api")[4]]).toEqual(["172.17.0.3"]);
  expect(workloads.map(({ rules }) => rules.heldBack)).toEqual([[], ["172.17.0.2"]]);
});

test("a workload's rules govern neither the node's address nor a port that it merely names", () => {
  const allocations = [
    listed("db", ["10.0.0.1"], { ingress: CLOSED, mapped: [{ ip: "192.0.2.1", hostPort: 22, port: 22 }] }),
  ];
  const { receivers } = planned({ allocations }, [namespace("db", ["10.0.0.1", "192.0.2.1"])]);
  expect(receivers).toMatchObject([{ addresses: ["10.0.0.1"], mapped: [] }]);
});

test("the guard of a container stands while its runtime cannot be asked", () => {
  const { receivers } = planned({ allocations: [listed("db", ["172.17.0.2"], { ingress: CLOSED })] }, []);
  expect(receivers).toMatchObject([{ allocation: "db", addresses: ["172.17.0.2"] }]);
});

test.each([
  ["a second", 60_000, 1_000],
  ["five seconds after an outage", 0, 5_000],
])("an address stays reserved for %s once the feed has dropped it", (_, currentForMs, reservedForMs) => {
  const reservations = new Reservations();
  const before = [listed("api", ["10.0.0.1"], { peer: true })];
  reservations.update(before, false);
  reservations.update(before, true);
  vi.advanceTimersByTime(currentForMs);
  reservations.update([], true);
  vi.advanceTimersByTime(reservedForMs - 1);
  expect(reservations.update([], true)).toMatchObject([{ ip: "10.0.0.1", owner: "api" }]);
  vi.advanceTimersByTime(1);
  expect(reservations.update([], true)).toEqual([]);
});

test("gVisor cannot be governed, nor can what has an address and still no namespace; what is yet to start may be", () => {
  const ungovernable = new Ungovernable();
  const allocations = [listed("vm", ["10.0.0.1"]), listed("pulling", [], { ingress: CLOSED })];
  const namespaces = [namespace("sandboxed", [], { runtime: "runsc" }), namespace("gpu", [], { runtime: "nvidia" })];
  const found = () => ungovernable.find(allocations, namespaces, { allocations: [] }).map(({ id }) => id);
  expect(found()).toEqual(["sandboxed"]);
  vi.advanceTimersByTime(3_000);
  expect(found()).toEqual(["vm", "sandboxed"]);
});

test.each(["10.0.0.1 }; flush ruleset", "db.example.com", "fe80::1%eth0"])(
  "rules with the address %j are refused",
  (ip) => {
    expect(nodeRulesSchema.safeParse({ ...RULES, sets: { s: ["10.0.0.1"] } }).success).toBe(true);
    expect(nodeRulesSchema.safeParse({ ...RULES, sets: { s: [ip] } }).success).toBe(false);
  },
);
