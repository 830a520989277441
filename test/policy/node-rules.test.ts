import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { address, SEEDED } from "../model/samples.ts";
import { DB_POLICY, enforcer, policy, workload } from "./samples.ts";
import { NODES, Simulation } from "./simulation.ts";

const DB = policy("db", DB_POLICY);
const db = workload("db-1", 1, ["10.0.0.1"], { ports: { sql: [5432, 25432] } });

/** What an allocation's table allows, each address with its ports on a line of its own; null if it is open. */
function allowed(cluster, record, direction = "ingress") {
  const ports = (list) => list?.map(({ protocol, from }) => `${from ?? ""}/${protocol}`).join() ?? "all";
  const all = ({ members }) => [...members(4), ...members(6)];
  return (
    cluster.nodes
      .get(record.node.id)
      .tableOf(record)
      [direction]?.rules.flatMap((rule) => {
        if (rule.tier !== "team" || rule.action === "deny") return [];
        if (rule.endpoints) return all(rule.endpoints);
        return (rule.addresses ? all(rule.addresses) : [rule.range.cidr]).map((ip) => `${ip} ${ports(rule.ports)}`);
      })
      .sort() ?? null
  );
}

function change(cluster, update) {
  for (const record of update.records ?? []) if (record.id) cluster.start(record);
  const concerned = cluster.publish(update);
  cluster.settle();
  return concerned;
}

describe("the meaning", () => {
  const api = workload("api-1", 2, ["10.0.0.2", "fd00::2"]);

  test("only what is selected is closed, and only in the policy's directions", () => {
    const cluster = new Simulation([db, api], [DB]);
    expect(allowed(cluster, db)).toEqual(["10.0.0.2 5432/tcp", "fd00::2 5432/tcp"]);
    expect([allowed(cluster, db, "egress"), allowed(cluster, api)]).toEqual([null, null]);
  });

  test("a job of the same name in another namespace is neither governed nor a peer", () => {
    const others = [
      workload("api-2", 2, ["10.0.0.3"], { namespace: "x" }),
      workload("db-2", 1, [], { namespace: "x" }),
    ];
    const cluster = new Simulation([db, ...others], [DB]);
    expect([allowed(cluster, db), allowed(cluster, others[1])]).toEqual([[], null]);
  });

  test("a stored policy whose namespace is a pattern governs nothing", () => {
    const cluster = new Simulation(
      [db, api],
      [DB, policy("open", "select: {}\ningress: [{from: [{cidr: 0.0.0.0/0}]}]", "defaul*")],
    );
    expect(allowed(cluster, db)).toEqual(["10.0.0.2 5432/tcp", "fd00::2 5432/tcp"]);
  });

  test("peers are named by namespace, pattern, parent job, group and meta", () => {
    const peers = '[{ namespace: "*", meta.role: "scr*" }, { job: etl, group: web }]';
    const records = [
      workload("prom-1", 2, ["10.0.0.2"], { namespace: "ops", meta: { role: "scraper" } }),
      workload("prom-2", 2, ["10.0.0.3"], { namespace: "ops" }),
      workload("etl/dispatch-1", 2, ["10.0.0.4"], { parentJob: "etl" }),
      workload("etl-2", 2, ["10.0.0.5"], { group: "other" }),
    ];
    const text = `select: {job: db}\ningress: [{from: ${peers}, ports: [sql]}]`;
    const cluster = new Simulation([db, ...records], [policy("db", text)]);
    expect(allowed(cluster, db)).toEqual(["10.0.0.2 5432/tcp", "10.0.0.4 5432/tcp"]);
  });

  test("a record that was cut is left to its node, as a newcomer, unless only its services were", () => {
    const cut = (overLimit) => new Simulation([db, { ...api, overLimit }], [policy("db", DB_POLICY)]);
    expect(allowed(cut(["services", "tags"]), db)).toEqual(["10.0.0.2 5432/tcp", "fd00::2 5432/tcp"]);
    for (const limit of ["meta", "names", "ports", "tasks"]) expect(allowed(cut([limit]), db)).toEqual([]);
  });

  test("a label that the receiver lacks allows nothing, not everything", () => {
    expect(allowed(new Simulation([db, api], [policy("db", DB_POLICY.replace("5432", "gone"))]), db)).toEqual([]);
  });

  test("policies add up, and one in audit adds nothing to an enforced one", () => {
    const cluster = new Simulation([db, api], [policy("trial", `${DB_POLICY}mode: audit`)]);
    const agent = cluster.nodes.get("n1");
    expect([agent.tableOf(db).ingress.rules.at(-1).mode, agent.rules.governed]).toEqual(["audit", []]);
    change(cluster, { policies: [policy("all", "select: {}\ningress: []")] });
    expect(allowed(cluster, db)).toEqual([]);
    change(cluster, { policies: [DB] });
    expect(allowed(cluster, db)).toHaveLength(2);
  });

  test("maxStale goes with its own policy's rules for allocations", () => {
    const text = "select: {job: db}\ningress: [{from: [{job: api}, {cidr: 10.9.0.0/16}]}]\nmaxStale: 1m";
    const { rules } = new Simulation([db, api], [policy("brief", text), DB]).nodes.get("n1").tableOf(db).ingress;
    expect(rules.map(({ maxStaleMs, range }) => range?.cidr ?? maxStaleMs).slice(1, -1)).toEqual([
      60_000,
      60_000,
      "10.9.0.0/16",
      null,
      null,
    ]);
  });

  test.each([
    ["its node has no agent", api, null],
    ["it started after its agent fell silent", api, enforcer(2, { state: "silent", allocations: [] })],
    ["its agent cannot govern it", api, enforcer(2, { unenforced: [{ id: "api-1", reason: "gVisor" }] })],
    ["it is on the host's network with no cgroup", { ...api, addresses: [], addressStatus: "host" }, enforcer(2)],
    ["its address is in conflict", { ...api, addresses: [address("10.0.0.2", { conflict: true })] }, enforcer(2)],
  ])("a peer is allowed nothing when %s", (_, peer, row) => {
    const cluster = new Simulation([db, peer], [DB]);
    change(cluster, { enforcers: [["n2", row]] });
    expect(allowed(cluster, db)).toEqual([]);
  });

  test("a rule for a Consul Connect service's port also lets its peers reach the service's proxy", () => {
    const ports = { "connect-proxy-sql": [21_000, 21_000], admin: [9000, 29_000] };
    const meshed = workload("db-1", 1, ["172.26.64.2"], { ports, services: [{ name: "sql", port: 5432 }] });
    const [sender, neighbour] = ["api-1", "shop-1"].map((id, n) => workload(id, 2, [`172.26.64.${n + 2}`]));
    const out = policy("out", "select: {job: api}\negress: [{to: [{job: db}], ports: [5432]}]");
    const cluster = new Simulation([meshed, sender, neighbour], [DB, out]);
    const passes = (from, port) => cluster.passes(from, meshed, port);
    expect([passes(sender, 21_000), passes(sender, 9000), passes(neighbour, 21_000)]).toEqual([true, false, false]);
  });

  test("egress to a port's label ends with the receiver's address", () => {
    const near = workload("db-2", 2, ["172.26.64.2"], { ports: { sql: [5433, 25433] } });
    const cluster = new Simulation(
      [api, near],
      [policy("out", "select: {job: api}\negress: [{to: [{job: db}], ports: [sql]}]")],
    );
    expect(allowed(cluster, api, "egress")).toHaveLength(2);
    cluster.end(near);
    expect(allowed(cluster, api, "egress")).toEqual([]);
  });

  test("a port of the node's own stays open on the addresses where a job has not mapped it", () => {
    const sshd = workload("db-1", 1, ["172.26.64.2"], { ports: { ssh: [22, 22] } });
    const cluster = new Simulation([sshd, workload("api-1", 2, ["172.26.64.2"])], [DB]);
    const hostNetwork = { cgroups: true, ownPorts: [22], allocations: [] };
    change(cluster, { enforcers: [["n1", enforcer(1, { addresses: ["192.0.2.1", "198.51.100.1"], hostNetwork })]] });
    expect(cluster.nodes.get("n2").kernel.guards.ports(4)).toEqual([expect.stringMatching(/^192.0.2.1 \. 22 /)]);
  });

  test("egress allows a receiver's port however the sender reaches it", () => {
    const records = [
      api,
      db,
      workload("db-2", 2, ["172.26.64.2"], { ports: { sql: [5433, 25433], admin: [80, 20080] } }),
      workload("db-3", 3, ["172.26.64.3"], { ports: { sql: [5434, 25434], dns: [53, 20053] } }),
    ];
    const text = "select: {job: api}\negress: [{to: [{job: db}], ports: [sql, 53/udp]}]";
    expect(allowed(new Simulation(records, [policy("out", text)]), api, "egress")).toEqual([
      "10.0.0.1 . 6 . 5432",
      "10.0.0.1 53/udp",
      "172.26.64.2 . 6 . 5433",
      "172.26.64.2 53/udp",
      "192.0.2.1 . 6 . 25432",
      "192.0.2.2 . 6 . 25433",
      "192.0.2.3 . 17 . 20053",
      "192.0.2.3 . 6 . 25434",
    ]);
  });
});

describe("a sender behind its node's address", () => {
  const api = workload("api-1", 2, ["172.26.64.2"]);
  const neighbour = workload("shop-1", 2, ["172.26.64.3"]);

  test("is admitted by its own address on its own node, and that address means nothing on another", () => {
    const near = workload("db-2", 2, ["172.26.64.9"]);
    const cluster = new Simulation([db, near, api], [DB]);
    expect([allowed(cluster, near), allowed(cluster, db)]).toEqual([["172.26.64.2 5432/tcp"], ["192.0.2.2 5432/tcp"]]);
  });

  test("is not admitted by an address that two nodes have", () => {
    const cluster = new Simulation([db, api], [DB]);
    change(cluster, { enforcers: [["n3", enforcer(2)]] });
    expect(allowed(cluster, db)).toEqual([]);
  });

  test("does not cut its neighbours off from what a CIDR allows the whole node", () => {
    const open = policy("lan", "select: {job: db}\ningress: [{from: [{cidr: 192.0.2.0/24}], ports: [80]}]");
    const other = policy("vpn", "select: {job: db}\ningress: [{from: [{cidr: 10.8.0.0/16}], ports: [81]}]");
    const cluster = new Simulation([db, api, neighbour], [DB, open, other]);
    expect([5432, 80, 81].map((port) => cluster.passes(neighbour, db, port))).toEqual([false, true, false]);
  });

  test("is guarded at each of the receiver's node's addresses, except where the port is another's", () => {
    const cluster = new Simulation([db, api], [DB]);
    const ports = [{ label: "x", hostIp: "203.0.113.1", hostPort: 25432, port: 1 }];
    change(cluster, { enforcers: [["n1", enforcer(1, { addresses: ["192.0.2.1", "198.51.100.1", "203.0.113.1"] })]] });
    change(cluster, { records: [{ ...workload("web-1", 1, []), ports }] });
    const guarded = cluster.nodes
      .get("n2")
      .kernel.guards.ports(4)
      .map((element) => element.split(" ")[0]);
    expect(guarded).toEqual(["192.0.2.1", "198.51.100.1"]);
  });
});

describe("a change", () => {
  test("concerns only the nodes whose rules it can alter", () => {
    const records = [db, workload("api-1", 2, ["10.0.0.2"]), workload("shop-1", 3, ["10.0.0.3"])];
    const cluster = new Simulation(records, [DB]);
    const concerned = (record) => change(cluster, { records: [record] });
    expect(concerned(workload("api-2", 2, ["10.0.0.4"]))).toEqual(["n1", "n2"]);
    expect(concerned(workload("api-2", 2, ["10.0.0.4"], { health: "failing" }))).toEqual([]);
    expect(concerned(workload("shop-2", 3, ["10.0.0.5"]))).toEqual(["n3"]);
  });

  test("of one allocation among 3,000 that all talk to each other sends each node under 1 kB", () => {
    const at = (n) =>
      workload(`web-${n}`, 1 + (n % 3), [`10.0.${n >> 8}.${n & 255}`], { ports: { http: [80, 20_000 + n] } });
    const all = policy("all", "select: {}\ningress: [{from: [{}]}]\negress: [{to: [{}]}]");
    const cluster = new Simulation(
      Array.from({ length: 3_000 }, (_, n) => at(n)),
      [all],
    );
    cluster.publish({ records: [at(3_000)] });
    for (const id of cluster.nodes.keys()) {
      const text = cluster.send(id);
      expect(text).toContain("10.0.11.184");
      expect(text.length).toBeLessThan(1_000);
    }
  });

  const number = fc.constantFrom(...NODES);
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
      }),
    },
  );

  test("sent as differences, leaves every node with the sets that a new replica would send it whole", () => {
    const setsOf = ({ rules }) =>
      Object.fromEntries([...rules.sets].map(([key, { version, texts }]) => [key, [version, ...texts.toSorted()]]));
    fc.assert(
      fc.property(fc.array(step, { minLength: 15, maxLength: 40 }), (steps) => {
        const enforcers = new Map(NODES.map((n) => [`n${n}`, enforcer(n)]));
        const [records, policies, cluster] = [new Map(), new Map(), new Simulation()];
        const set = (map, key, value) => (value === null ? map.delete(key) : map.set(key, value));
        for (const [position, each] of steps.entries()) {
          if ("id" in each) {
            const ips = each.ips?.map((prefix) => prefix + position);
            const record = ips
              ? workload(each.id, each.number, ips, { meta: { role: each.role }, ports: { http: [80, each.hostPort] } })
              : null;
            if (record && each.second) record.ports[0].hostIp = "198.51.100.1";
            set(records, each.id, record);
            cluster.publish({ records: [record ?? each.id] });
          } else if ("name" in each) {
            const next = each.text && policy(each.name, JSON.stringify(each.text));
            set(policies, each.name, next);
            cluster.publish({ policies: [next ?? `default/${each.name}`] });
          } else {
            const { node, state, extra } = each;
            const unenforced = each.unenforced.map((id) => ({ id, reason: "a VM" }));
            const row = state && enforcer(node, { state, unenforced, addresses: [`192.0.2.${node}`, extra] });
            enforcers.set(`n${node}`, row);
            cluster.publish({ enforcers: [[`n${node}`, row]] });
          }
          cluster.settle();
          const fresh = new Simulation([...records.values()].reverse(), [...policies.values()].reverse());
          fresh.publish({ enforcers: [...enforcers] });
          fresh.settle();
          for (const [id, row] of enforcers) {
            if (row !== null) expect(setsOf(cluster.nodes.get(id))).toEqual(setsOf(fresh.nodes.get(id)));
          }
        }
      }),
      SEEDED,
    );
  });
});
