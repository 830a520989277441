import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { SEEDED } from "../model/samples.ts";
import { DB_POLICY, enforcer, policy, workload } from "./samples.ts";
import { NODES, Simulation } from "./simulation.ts";

// The exchange between a sender's node and a receiver's, as docs/architecture.md draws it.

const DB = policy("db", DB_POLICY);
const SQL = { ports: { sql: [5432, 25432] } };
const db = workload("db-1", 1, ["172.26.64.9"], SQL);

describe("a sender behind its node's address", () => {
  const api = workload("api-1", 2, ["172.26.64.2"]);
  const neighbour = workload("shop-1", 2, ["172.26.64.3"]);
  const passing = (cluster, ...senders) => senders.map((sender) => cluster.passes(sender, db, 5432));

  test("is admitted only once its node has confirmed the guard", () => {
    const cluster = new Simulation([db, neighbour], [DB]);
    cluster.start(api);
    cluster.publish({ records: [api] });
    cluster.settle(["n1", "n3"]);
    expect(passing(cluster, api, neighbour)).toEqual([false, false]);
    cluster.settle();
    expect(passing(cluster, api, neighbour)).toEqual([true, false]);
  });

  test("leaves its guard behind until the receiver has confirmed that it admits the node no more", () => {
    const cluster = new Simulation([db, api, neighbour], [DB]);
    cluster.end(api);
    cluster.publish({ records: [api.id] });
    cluster.settle(["n2", "n3"]);
    expect(passing(cluster, neighbour)).toEqual([false]);
    cluster.settle();
    expect([passing(cluster, neighbour), cluster.nodes.get("n2").kernel.guards]).toEqual([[false], null]);
  });

  test("keeps its access while its agent is silent, and a receiver that the agent has not seen stays closed", () => {
    const cluster = new Simulation([db, api, neighbour], [DB]);
    const later = workload("db-2", 3, ["10.0.0.9"], SQL);
    cluster.start(later);
    const silent = enforcer(2, { state: "silent", allocations: [api.id, neighbour.id] });
    cluster.publish({ records: [later], enforcers: [["n2", silent]] });
    cluster.settle(["n1", "n3"]);
    expect(passing(cluster, api, neighbour)).toEqual([true, false]);
    expect([api, neighbour].map((sender) => cluster.passes(sender, later, 5432))).toEqual([false, false]);
  });
});

test("a newcomer on a reused address is kept from exactly the receivers that have not confirmed its release", () => {
  const [api, heir] = ["api-1", "shop-1"].map((id) => workload(id, 2, ["10.0.0.2"]));
  const lan = policy("lan", "select: { job: db }\ningress: [{ from: [{ cidr: 10.0.0.0/8 }], ports: [80] }]");
  const [hung, current] = [1, 3].map((n) => workload(`db-${n}`, n, [`10.0.1.${n}`]));
  const web = workload("web-1", 1, ["10.0.1.9"]);
  const cluster = new Simulation([api, hung, current, web], [DB, lan]);
  const reached = (port) => [hung, current, web].map((receiver) => cluster.passes(heir, receiver, port));
  cluster.end(api);
  cluster.start(heir);
  expect(reached(80)).toEqual([false, false, true]);

  cluster.publish({ records: [api.id, heir] });
  cluster.settle(["n2", "n3"]);
  expect([reached(80), reached(5432)]).toEqual([
    [false, true, true],
    [false, false, true],
  ]);
  cluster.settle();
  expect([reached(80), reached(5432)]).toEqual([
    [true, true, true],
    [false, false, true],
  ]);
});

describe("an address that moves to another node", () => {
  const lan = policy("lan", "select: { job: db }\ningress: [{ from: [{ cidr: 10.0.0.0/8 }], ports: [80] }]");
  const [first, second] = [1, 3].map((n) => workload(`db-${n}`, n, [`10.0.1.${n}`]));
  const silence = (cluster, n) => cluster.publish({ enforcers: [[`n${n}`, enforcer(n, { state: "silent" })]] });
  function move(cluster, from, to, living) {
    cluster.end(from);
    cluster.start(to);
    cluster.publish({ records: [from.id, to] });
    cluster.settle(living);
    cluster.publishReleases();
    cluster.settle(living);
  }

  test.for([1, 3])("from node %i is kept from the silent node's receivers alone, until that confirms", (origin) => {
    const [api, heir] = [workload("api-1", origin, ["10.0.0.2"]), workload("shop-1", 2, ["10.0.0.2"])];
    const web = workload("web-1", 1, ["10.0.1.9"]);
    const cluster = new Simulation([api, first, second, web], [DB, lan]);
    const reached = (port) => [first, second, web].map((receiver) => cluster.passes(heir, receiver, port));
    silence(cluster, 1);
    move(cluster, api, heir, ["n2", "n3"]);
    expect([reached(80), reached(5432)]).toEqual([
      [false, true, true],
      [false, false, true],
    ]);

    cluster.settle();
    expect(cluster.publishReleases()).toBe(0);
    cluster.settle();
    expect([reached(80), reached(5432)]).toEqual([
      [true, true, true],
      [false, false, true],
    ]);
  });

  test("keeps what a node had confirmed before it fell silent too", () => {
    const [api, heir] = [workload("api-1", 3, ["10.0.0.2"]), workload("api-2", 2, ["10.0.0.2"])];
    const [another, itsHeir] = [workload("api-3", 1, ["10.0.0.3"]), workload("shop-1", 2, ["10.0.0.3"])];
    const cluster = new Simulation([api, another, first, second], [DB]);
    silence(cluster, 1);
    move(cluster, api, heir, ["n2", "n3"]);
    silence(cluster, 3);
    move(cluster, another, itsHeir, ["n2"]);
    expect([heir, itsHeir].map((from) => [first, second].map((to) => cluster.passes(from, to, 5432)))).toEqual([
      [false, true],
      [false, false],
    ]);
  });
});

const denying = (name, peer) =>
  policy(
    name,
    `{ tier: admin, select: { namespace: default, job: db }, ingress: [{ from: [{ job: ${peer} }] }, { action: deny, from: [{ job: stranger }] }] }`,
    "allocwatch",
  );

test.for([
  ["that no rule allows", (name, peer) => policy(name, DB_POLICY.replace("api", peer))],
  ["that a rule denies", denying],
])(
  "in whatever order the messages arrive, no stranger %s passes, and at rest every allowed sender does",
  ([, policyFor]) => {
    const nodeId = fc.constantFrom(...NODES.map((n) => `n${n}`));
    const step = fc.oneof(
      {
        weight: 3,
        arbitrary: fc.record({
          number: fc.constantFrom(...NODES),
          slot: fc.constantFrom(1, 2),
          bridge: fc.boolean(),
          job: fc.constantFrom("db", "api", "api", "web", "stranger", "stranger", null),
        }),
      },
      { weight: 3, arbitrary: fc.constant({ publish: true }) },
      { weight: 1, arbitrary: fc.record({ name: fc.constantFrom("db", "more"), peer: fc.constantFrom("api", "web") }) },
      { weight: 3, arbitrary: fc.record({ settle: nodeId }) },
      {
        weight: 6,
        arbitrary: fc.record({ nodeId, message: fc.constantFrom("send", "deliver", "report", "askForConfirmations") }),
      },
    );

    fc.assert(
      fc.property(fc.array(step, { minLength: 60, maxLength: 120 }), (steps) => {
        const cluster = new Simulation([], [policyFor("db", "api")]);
        const peers = { db: "api" };
        /** By node and address, so that each is used again and again. */
        const running = new Map();
        const unpublished = [];
        const isConfirmed = ({ id, node }) => {
          const { rules, due, inbox } = cluster.nodes.get(node.id);
          return rules.allocations.some((each) => each.id === id) && !due && inbox.length === 0;
        };
        const ofJob = (...jobs) => [...running.values()].filter(({ job }) => jobs.includes(job));
        const passing = (...jobs) =>
          ofJob(...jobs).flatMap((from) => ofJob("db").map((to) => cluster.passes(from, to, 5432)));

        for (const [position, each] of steps.entries()) {
          if ("slot" in each) {
            const ip = each.bridge ? `172.26.64.${each.slot}` : `10.0.${each.number}.${each.slot}`;
            const key = `${each.number} ${ip}`;
            const old = running.get(key);
            // The guarantee begins once an allocation's own node has heard who allows its address.
            if (old && !isConfirmed(old)) continue;
            if (old) {
              cluster.end(old);
              running.delete(key);
              unpublished.push(old.id);
            }
            if (each.job === null) continue;
            const record = workload(`${each.job}-${position}`, each.number, [ip], {
              ports: { sql: [5432, 20_000 + position] },
            });
            running.set(key, record);
            cluster.start(record);
            unpublished.push(record);
          } else if ("publish" in each) cluster.publish({ records: unpublished.splice(0) });
          else if ("peer" in each) {
            peers[each.name] = each.peer;
            cluster.publish({ records: unpublished.splice(0) });
            cluster.publish({ policies: [policyFor(each.name, each.peer)] });
          } else if ("settle" in each) cluster.settle([each.settle]);
          else cluster[each.message](each.nodeId);
          expect(passing("stranger")).not.toContain(true);
        }

        cluster.publish({ records: unpublished });
        cluster.settle();
        expect(passing(...Object.values(peers))).not.toContain(false);
        for (const { unconfirmed } of cluster.nodes.values())
          expect(unconfirmed).toEqual({ admissions: [], leftovers: [], bars: [] });
      }),
      SEEDED,
    );
  },
);
