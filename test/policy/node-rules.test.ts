import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { governedBy, planFor } from "../../src/policy/node-rules.ts";
import { policyKey } from "../../src/policy/policy.ts";
import { address, SEEDED } from "../model/samples.ts";
import { clusterOf, DB_POLICY, enforcer, policy, workload } from "./samples.ts";

const DB = policy("db", DB_POLICY);
const db = workload("db-1", 1, ["10.0.0.1"], { ports: { sql: [5432, 25432] } });

/** A filter's rules, each address with its ports on a line of its own; null if the filter is open. */
function allowed(plan, filter) {
  const ports = (list) => list?.map(({ protocol, from }) => `${from ?? ""}/${protocol}`).join() ?? "all";
  return (
    filter?.rules.flatMap((rule) => {
      if (rule.endpointSet)
        return plan.endpointSets.get(rule.endpointSet).map(([ip, as, port]) => `${ip} ${port}/${as}`);
      return (rule.set ? plan.sets.get(rule.set) : [rule.cidr]).map((ip) => `${ip} ${ports(rule.ports)}`);
    }) ?? null
  );
}

function filterOf(cluster, id, direction = "ingress") {
  const plan = planFor(cluster, cluster.member(id).record.node.id);
  return allowed(plan, plan.allocations.find((each) => each.id === id)[direction]);
}

function guardsOn(cluster, nodeId) {
  const plan = planFor(cluster, nodeId);
  return Object.fromEntries(plan.guards.map(({ allocation, ingress }) => [allocation, allowed(plan, ingress)]));
}

/** Has a node report the guards that it has been given. */
function acknowledge(cluster, number) {
  const guards = planFor(cluster, `n${number}`).guards.map(({ key }) => key);
  cluster.setEnforcer(`n${number}`, enforcer(number, { guards }));
}

describe("the meaning", () => {
  const api = workload("api-1", 2, ["10.0.0.2", "fd00::2"]);

  test("only what is selected is closed, and only in the policy's directions", () => {
    const cluster = clusterOf([db, api], [DB]);
    expect(filterOf(cluster, "db-1")).toEqual(["10.0.0.2 5432/tcp", "fd00::2 5432/tcp"]);
    expect([filterOf(cluster, "db-1", "egress"), filterOf(cluster, "api-1")]).toEqual([null, null]);
  });

  test("a job of the same name in another namespace is neither governed nor a peer", () => {
    const others = [
      workload("api-2", 2, ["10.0.0.3"], { namespace: "x" }),
      workload("db-2", 1, [], { namespace: "x" }),
    ];
    const cluster = clusterOf([db, ...others], [DB]);
    expect([filterOf(cluster, "db-1"), filterOf(cluster, "db-2")]).toEqual([[], null]);
  });

  test("peers are named by namespace, pattern, parent job, group and meta", () => {
    const peers = '[{ namespace: "*", meta.role: "scr*" }, { job: etl, group: web }]';
    const records = [
      workload("prom-1", 2, ["10.0.0.2"], { namespace: "ops", meta: { role: "scraper" } }),
      workload("prom-2", 2, ["10.0.0.3"], { namespace: "ops" }),
      workload("etl/dispatch-1", 2, ["10.0.0.4"], { parentJob: "etl" }),
      workload("etl-2", 2, ["10.0.0.5"], { group: "other" }),
    ];
    const cluster = clusterOf(
      [db, ...records],
      [policy("db", `select: {job: db}\ningress: [{from: ${peers}, ports: [sql]}]`)],
    );
    expect(filterOf(cluster, "db-1")).toEqual(["10.0.0.2 5432/tcp", "10.0.0.4 5432/tcp"]);
  });

  test("a label that the receiver lacks allows nothing, not everything", () => {
    expect(filterOf(clusterOf([db, api], [policy("db", DB_POLICY.replace("5432", "gone"))]), "db-1")).toEqual([]);
  });

  test("policies add up, and one in audit adds nothing to an enforced one", () => {
    const audit = policy("trial", `${DB_POLICY}mode: audit`);
    const cluster = clusterOf([db, api], [audit]);
    expect(planFor(cluster, "n1").allocations[0].ingress.mode).toBe("audit");
    expect([governedBy(cluster.policies), planFor(cluster, "n2").allocations[0].peer]).toEqual([[], false]);
    cluster.setPolicy("default/all", policy("all", "select: {}\ningress: []"));
    expect(filterOf(cluster, "db-1")).toEqual([]);
    cluster.setPolicy("default/db", DB);
    expect(filterOf(cluster, "db-1")).toHaveLength(2);
  });

  test("maxStale goes with its own policy's rules for allocations", () => {
    const text = "select: {job: db}\ningress: [{from: [{job: api}, {cidr: 10.9.0.0/16}]}]\nmaxStale: 1m";
    const { rules } = planFor(clusterOf([db, api], [policy("brief", text), DB]), "n1").allocations[0].ingress;
    expect(rules.map(({ maxStaleMs }) => maxStaleMs)).toEqual([60_000, undefined, null]);
  });

  test.each([
    ["its node has no agent", api, null],
    ["its node's agent is silent", api, enforcer(2, { state: "silent" })],
    ["its agent cannot govern it", api, enforcer(2, { unenforced: [{ id: "api-1", reason: "gVisor" }] })],
    ["it uses the host's network", { ...api, addresses: [], addressStatus: "host" }, enforcer(2)],
    ["its address is in conflict", { ...api, addresses: [address("10.0.0.2", { conflict: true })] }, enforcer(2)],
  ])("a peer gets no right when %s", (_, peer, row) => {
    const cluster = clusterOf([db, peer], [DB]);
    cluster.setEnforcer("n2", row);
    expect(filterOf(cluster, "db-1")).toEqual([]);
  });

  test("egress allows a receiver's port however the sender reaches it", () => {
    const records = [
      api,
      db,
      workload("db-2", 2, ["172.26.64.2"], { ports: { sql: [5433, 25433], admin: [80, 20080] } }),
      workload("db-3", 3, ["172.26.64.3"], { ports: { sql: [5434, 25434], dns: [53, 20053] } }),
    ];
    const cluster = clusterOf(records, [
      policy("out", "select: {job: api}\negress: [{to: [{job: db}], ports: [sql, 53/udp]}]"),
    ]);
    expect(filterOf(cluster, "api-1", "egress").sort()).toEqual([
      "10.0.0.1 53/udp",
      "10.0.0.1 5432/tcp",
      "172.26.64.2 53/udp",
      "172.26.64.2 5433/tcp",
      "192.0.2.1 25432/tcp",
      "192.0.2.2 25433/tcp",
      "192.0.2.3 20053/udp",
      "192.0.2.3 25434/tcp",
    ]);
  });
});

describe("a sender behind its node's address", () => {
  const api = workload("api-1", 2, ["172.26.64.2"]);
  const neighbour = workload("shop-1", 2, ["172.26.64.3"]);

  test("is admitted only once its node has reported the guard", () => {
    const cluster = clusterOf([db, api, neighbour], [DB]);
    expect(guardsOn(cluster, "n2")).toEqual({ "db-1": ["172.26.64.2 5432/tcp"] });
    expect([filterOf(cluster, "db-1"), planFor(cluster, "n1").awaited]).toEqual([[], new Set(["n2"])]);
    acknowledge(cluster, 2);
    expect([filterOf(cluster, "db-1"), planFor(cluster, "n1").awaited]).toEqual([["192.0.2.2 5432/tcp"], new Set()]);
  });

  test.each([
    ["before the receiver had its address", { ...db, addresses: [] }, DB],
    ["under audit", db, policy("db", `${DB_POLICY}mode: audit`)],
  ])("is not admitted on a guard that was made %s", (_, earlier, earlierPolicy) => {
    const cluster = clusterOf([earlier, api], [earlierPolicy]);
    acknowledge(cluster, 2);
    cluster.setRecord("db-1", db);
    cluster.setPolicy("default/db", DB);
    expect(filterOf(cluster, "db-1")).toEqual([]);
  });

  test("leaves the guard behind, closed, for as long as the receiver may still admit the node", () => {
    const cluster = clusterOf([db, api, neighbour], [DB]);
    acknowledge(cluster, 2);
    cluster.setRecord("api-1", null);
    expect([filterOf(cluster, "db-1"), guardsOn(cluster, "n2")]).toEqual([[], { "db-1": [] }]);
    cluster.setEnforcer("n1", enforcer(1, { state: "silent" }));
    expect(guardsOn(cluster, "n2")).toEqual({ "db-1": [] });
    cluster.setEnforcer("n1", enforcer(1, { state: "off" }));
    expect(guardsOn(cluster, "n2")).toEqual({});
  });

  test("is admitted by its own address on its own node, and that address means nothing on another", () => {
    const cluster = clusterOf([db, workload("db-2", 2, ["172.26.64.9"]), api], [DB]);
    expect([filterOf(cluster, "db-2"), filterOf(cluster, "db-1")]).toEqual([["172.26.64.2 5432/tcp"], []]);
  });

  test("is not admitted by an address that two nodes have", () => {
    const cluster = clusterOf([db, api], [DB]);
    acknowledge(cluster, 2);
    cluster.setEnforcer("n3", enforcer(2));
    expect(filterOf(cluster, "db-1")).toEqual([]);
  });

  test("does not cut its neighbours off from what a CIDR allows the whole node", () => {
    const open = policy("lan", "select: {job: db}\ningress: [{from: [{cidr: 192.0.2.0/24}], ports: [80]}]");
    const other = policy("vpn", "select: {job: db}\ningress: [{from: [{cidr: 10.8.0.0/16}], ports: [81]}]");
    const cluster = clusterOf([db, api, neighbour], [DB, open, other]);
    expect(guardsOn(cluster, "n2")).toEqual({ "db-1": ["172.26.64.2 5432/tcp", "0.0.0.0/0 80/tcp"] });
  });

  test("is guarded at each of the receiver's node's addresses, except where the port is another's", () => {
    const cluster = clusterOf([db, api], [DB]);
    cluster.setEnforcer("n1", enforcer(1, { addresses: ["192.0.2.1", "198.51.100.1", "203.0.113.1"] }));
    const ports = [{ label: "x", hostIp: "203.0.113.1", hostPort: 25432, port: 1 }];
    cluster.setRecord("web-1", { ...workload("web-1", 1, []), ports });
    expect(planFor(cluster, "n2").guards[0].mapped.map(({ ip }) => ip)).toEqual(["192.0.2.1", "198.51.100.1"]);
  });
});

describe("a change", () => {
  test("concerns only the nodes whose rules it can alter", () => {
    const cluster = clusterOf([db, workload("api-1", 2, ["10.0.0.2"]), workload("shop-1", 3, ["10.0.0.3"])], [DB]);
    const concerned = (record) => {
      cluster.setRecord(record.id, record);
      return [...cluster.takeConcerned()].sort();
    };
    expect(concerned(workload("api-2", 2, ["10.0.0.4"]))).toEqual(["n1", "n2"]);
    expect(concerned(workload("api-2", 2, ["10.0.0.4"], { health: "failing" }))).toEqual([]);
    expect(concerned(workload("shop-2", 3, ["10.0.0.5"]))).toEqual(["n3"]);
    expect(concerned(workload("db-2", 1, ["10.0.0.6"]))).toEqual(["n1"]);
  });

  const number = fc.constantFrom(1, 2, 3, 4);
  const id = fc.constantFrom("db-1", "db-2", "api-1", "api-2", "api-3", "shop-1");
  const selector = fc.constantFrom({}, { job: "db" }, { job: "api" }, { job: "*p*" }, { "meta.role": "a" });
  const rules = (key) =>
    fc.array(
      fc.record(
        {
          [key]: fc.array(fc.oneof(selector, fc.constant({ cidr: "192.0.2.0/31" })), { minLength: 1, maxLength: 2 }),
          ports: fc.constantFrom([80], key === "from" ? ["http"] : [81]),
        },
        { requiredKeys: [key] },
      ),
      { maxLength: 2 },
    );
  const step = fc.oneof(
    {
      weight: 4,
      arbitrary: fc.record({
        id,
        number,
        ips: fc.option(fc.subarray(["10.0.0.", "172.26.0."])),
        role: fc.constantFrom("a", "b"),
        hostPort: fc.constantFrom(1, 2),
        second: fc.boolean(),
      }),
    },
    {
      weight: 3,
      arbitrary: fc.record({
        name: fc.constantFrom("p", "q", "r"),
        text: fc.option(
          fc.record(
            {
              select: selector,
              ingress: rules("from"),
              egress: rules("to"),
              mode: fc.constantFrom("enforce", "enforce", "audit"),
            },
            { requiredKeys: ["select", "ingress"] },
          ),
        ),
      }),
    },
    {
      weight: 3,
      arbitrary: fc.record({
        node: number,
        state: fc.constantFrom("enforcing", "enforcing", "enforcing", "silent", "off", null),
        extra: fc.constantFrom("198.51.100.1", "198.51.100.2"),
        unenforced: fc.subarray(["db-1", "api-1"]),
        knockedAt: fc.subarray(["db-1"]),
      }),
    },
  );

  test("leaves every other node's rules as they were, and all as a new replica would work them out", () => {
    const nodeIds = ["n1", "n2", "n3", "n4"];
    fc.assert(
      fc.property(fc.array(step, { minLength: 15, maxLength: 40 }), (steps) => {
        const enforcers = new Map([1, 2, 3, 4].map((n) => [`n${n}`, enforcer(n)]));
        const [records, policies, cluster] = [new Map(), new Map(), clusterOf([], [], [...enforcers])];
        const set = (map, key, value) => (value === null ? map.delete(key) : map.set(key, value));
        const held = new Map(nodeIds.map((nodeId) => [nodeId, planFor(cluster, nodeId)]));
        for (const [position, each] of steps.entries()) {
          if ("id" in each) {
            const ips = each.ips?.map((prefix) => prefix + position);
            const record = ips
              ? workload(each.id, each.number, ips, { meta: { role: each.role }, ports: { http: [80, each.hostPort] } })
              : null;
            if (record && each.second) record.ports[0].hostIp = "198.51.100.1";
            set(records, each.id, record);
            cluster.setRecord(each.id, record);
          } else if ("name" in each) {
            const next = each.text && policy(each.name, JSON.stringify(each.text));
            const key = policyKey({ namespace: "default", name: each.name });
            set(policies, key, next);
            cluster.setPolicy(key, next);
          } else {
            const { node, state, extra, knockedAt } = each;
            const guards = held.get(`n${node}`).guards.map(({ key }) => key);
            const unenforced = each.unenforced.map((id) => ({ id, reason: "a VM" }));
            const row =
              state && enforcer(node, { state, guards, knockedAt, unenforced, addresses: [`192.0.2.${node}`, extra] });
            set(enforcers, `n${node}`, row);
            cluster.setEnforcer(`n${node}`, row);
          }
          for (const nodeId of cluster.takeConcerned()) held.set(nodeId, planFor(cluster, nodeId));
          const fresh = clusterOf([...records.values()].reverse(), [...policies.values()].reverse(), [...enforcers]);
          const asText = (plan) =>
            JSON.stringify({ ...plan, policies: null, awaited: plan.awaited.size }, (_, value) =>
              value instanceof Map ? [...value] : value,
            );
          for (const nodeId of nodeIds) expect(asText(held.get(nodeId))).toBe(asText(planFor(fresh, nodeId)));
        }
      }),
      SEEDED,
    );
  });
});
