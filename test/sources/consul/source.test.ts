import { describe, expect, test } from "vitest";
import { UpstreamError } from "../../../src/http/upstream.ts";
import { idOf, pass, refusal, startIntake } from "./stand-in.ts";

/** Allocation `n` is registered on the `n`th of these nodes, with a passing check, and all has long been quiet. */
async function settled(datacenters) {
  const rig = startIntake();
  for (const [n, [name, dc]] of Object.entries(datacenters).entries()) {
    rig.consul.node(name, dc);
    rig.consul.register(name, n, { Address: "10.0.0.1" });
    rig.consul.check(name, n, "passing");
    rig.place(name, n, { atStart: true, checks: 1 });
  }
  rig.list(Object.keys(datacenters));
  await pass(30_000);
  expect(rig.status().state).toBe("ok");
  rig.states.clear();
  return rig;
}

const many = (count) => Object.fromEntries(Array.from({ length: count }, (_, n) => [`node-${n}`, "dc1"]));
const failWhen = (matches, error) => (call) => (matches(call) ? Promise.reject(error) : undefined);
const after = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

describe("one failure stays one failure", () => {
  test("a node that cannot be read is retried alone, and only it is stale", async () => {
    const { consul, place, status, registration } = await settled({ bad: "dc1", good: "dc1" });
    consul.meddle = failWhen(({ params }) => params?.name === "bad", refusal(500));
    const readsOfGood = consul.readsOf("good");
    place("bad", 0, { checks: 1 });
    await pass(20_000);
    expect(status()).toMatchObject({ state: "failing", nodes: ["bad"] });
    expect(consul.readsOf("good")).toBe(readsOfGood);

    for (const [n, name] of ["bad", "good"].entries()) consul.register(name, n, { Address: "10.0.0.2" });
    await pass(1_000);
    expect([0, 1].map((n) => registration(n).service.address)).toEqual(["10.0.0.1", "10.0.0.2"]);

    consul.meddle = () => {};
    await pass(3_100);
    expect(status().state).toBe("ok");
    expect(registration(0).service.address).toBe("10.0.0.2");
  });

  test("many failing nodes do not stop the sweep of the others", async () => {
    const { consul, registration } = await settled(many(30));
    consul.meddle = failWhen(({ params }) => params && params.name !== "node-29", refusal(500));
    for (const Address of ["10.0.0.2", "10.0.0.3"]) {
      consul.register("node-29", 29, { Address });
      await pass(2_000);
      expect(registration(29).service.address).toBe(Address);
    }
  });

  test("a malformed row leaves its own allocation as it was, and the node's others are read", async () => {
    const { consul, place, status, registration } = await settled({ a: "dc1", b: "dc1" });
    consul.register("a", 0, { Port: "eighty" });
    consul.register("a", 7, { Address: "10.0.0.7" });
    consul.node("a").services.set("stranger", { ID: "not-nomad's", Tags: 5 }).set("nothing", null);
    consul.node("a").checks.set("nothing", { Status: 5 });
    place("a", 7);
    await pass(1_000);
    expect([0, 7].map((n) => registration(n).service.address)).toEqual(["10.0.0.1", "10.0.0.7"]);
    expect(status()).toMatchObject({ nodes: ["a"], message: expect.stringMatching(`${idOf(0)}: .* at Port`) });

    consul.register("a", 0, { Port: 80 });
    await pass(1_000);
    expect([registration(0).service.port, status().state]).toEqual([80, "ok"]);
  });

  test("a node whose name Nomad cannot give is stale alone, until it can", async () => {
    const { consul, nomad, place, status, registration } = await settled({ a: "dc1" });
    nomad.names.set("b", refusal(500));
    consul.register("b", 1);
    place("b", 1);
    await pass(5_000);
    expect(status()).toMatchObject({ state: "failing", nodes: ["b"] });
    nomad.names.clear();
    await pass(3_100);
    expect([registration(1).service.name, status().state]).toEqual(["www", "ok"]);
  });

  test("a datacenter that fails makes only its own nodes stale", async () => {
    const { consul, status } = await settled({ near: "dc1", far: "dc2" });
    consul.meddle = failWhen(({ query }) => query.dc === "dc2", refusal(500));
    await pass(11_000);
    expect(status()).toMatchObject({ state: "failing", nodes: ["far"] });
  });

  test("after an outage, a node is stale until it has been read again", async () => {
    const { consul, status, registration } = await settled({ a: "dc1" });
    consul.meddle = failWhen(() => true, refusal(500));
    await pass(11_000);
    expect(status()).toMatchObject({ state: "failing", nodes: null });
    consul.register("a", 0, { Address: "10.0.0.2" });
    consul.meddle = ({ params }) => params && after(2_000);
    while (status().state !== "ok") await pass(10);
    expect(registration(0).service.address).toBe("10.0.0.2");
  });

  test("a proxy that cuts idle connections makes nothing stale", async () => {
    const { consul, states } = await settled({ a: "dc1" });
    expect(Math.max(...consul.calls.map(({ block }) => block?.waitMs ?? 0))).toBeLessThan(25_000);
    const cut = new UpstreamError("other side closed", undefined, { cause: { code: "UND_ERR_SOCKET" } });
    consul.meddle = failWhen(({ block }) => block, cut);
    await pass(120_000);
    expect([...states]).toEqual([]);
  });
});

describe("a datacenter's watches end", () => {
  test.for([
    ["its last node is down", ({ list }) => list(["near"], ["far"])],
    ["its last node is gone", ({ list }) => list(["near"])],
    ["its last allocation has ended", ({ end }) => end(1)],
    [
      "its last node has moved to another",
      ({ consul, list }) => {
        consul.node("far").dc = "dc1";
        list(["near", "far"]);
      },
    ],
    [
      "its last node has no Consul agent any more",
      ({ nomad, list }) => {
        nomad.names.set("far", null);
        list(["near", "far"]);
      },
    ],
    [
      "its last node is down, though an allocation there changes afterwards",
      ({ list, place }) => {
        list(["near"], ["far"]);
        place("far", 1);
      },
    ],
  ])("when %s", async ([, retire]) => {
    const rig = await settled({ near: "dc1", far: "dc2" });
    const { consul, status } = rig;
    consul.meddle = failWhen(({ query }) => query.dc === "dc2", refusal(500));
    consul.register("far", 1);
    await pass(11_000);
    expect(status().state).toBe("failing");
    retire(rig);
    await pass(4_000);
    consul.calls.length = 0;
    await pass(30_000);
    expect(status().state).toBe("ok");
    expect(new Set(consul.calls.map(({ query }) => query.dc))).toEqual(new Set(["dc1"]));
  });

  test("and begin again when a node comes back, which is stale until it has been read", async () => {
    const { consul, list, status, registration } = await settled({ a: "dc1" });
    list([], ["a"]);
    await pass(100);
    expect(consul.open.size).toBe(0);
    consul.register("a", 0, { Address: "10.0.0.2" });
    list(["a"]);
    expect(status()).toMatchObject({ state: "starting", nodes: ["a"] });
    await pass(500);
    expect([registration(0).service.address, status().state, consul.open.size]).toEqual(["10.0.0.2", "ok", 2]);
  });
});

describe("what is read, and when", () => {
  test("a quiet Consul costs only the watches", async () => {
    const { consul } = await settled(many(3));
    consul.calls.length = 0;
    await pass(60_000);
    expect(consul.calls.filter(({ block }) => !block)).toEqual([]);
  });

  test("a node's first allocation makes nothing stale", async () => {
    const { consul, place, states, registration } = await settled({ a: "dc1" });
    consul.register("b", 1);
    place("b", 1);
    await pass(100);
    expect([registration(1).service.name, [...states]]).toEqual(["www", []]);
  });

  test("an answer that was under way when its node was renamed is not filed", async () => {
    const { consul, nomad, list, place, registration } = await settled({ old: "dc1" });
    consul.register("old", 0, { Address: "10.0.0.66" });
    consul.meddle = ({ route, params }) =>
      route.includes("node-services") && after(params.name === "old" ? 500 : 2_000);
    place("old", 0);
    await pass(100);
    consul.register("new", 0, { Address: "10.0.0.2" });
    nomad.names.set("old", "new");
    list(["old"]);
    await pass(1_000);
    expect(registration(0).service.address).toBe("10.0.0.1");
    await pass(2_000);
    expect(registration(0).service.address).toBe("10.0.0.2");
  });

  test("among 1,000 nodes that are being swept, a registration and a check's result jump the line", async () => {
    const { consul, place, registration } = await settled(many(1_000));
    consul.register("node-0", 0);
    place("node-998", 1_000);
    await pass(5_000);
    consul.register("node-998", 1_000);
    consul.check("node-999", 999, "critical");
    await pass(300);
    expect([registration(1_000).service.name, registration(999).checks.failing]).toEqual(["www", true]);
    expect(consul.mostOpen).toBe(7);
  });
});

describe("Consul Enterprise", () => {
  test.for([{ partition: "eu" }, { cluster: "other" }])(
    "a node whose services are in %o is left alone",
    async (tenancy) => {
      const { consul, place, states } = startIntake();
      place("a", 0, { atStart: true, tenancy });
      await pass(30_000);
      expect([consul.calls, [...states]]).toEqual([[], []]);
    },
  );

  test("a service in another namespace is not waited for, but is found if Nomad has ignored that", async () => {
    const { consul, place, status, registration } = startIntake();
    consul.node("a");
    place("a", 0, { atStart: true, tenancy: { ns: "shop" } });
    await pass(5_000);
    const reads = consul.readsOf("a");
    await pass(60_000);
    expect([consul.readsOf("a"), status().state]).toEqual([reads, "ok"]);
    consul.register("a", 0);
    await pass(1_000);
    expect(registration(0).service.name).toBe("www");
  });

  test("every call names our namespace and partition, and asks for the leader", async () => {
    const tenancy = { ns: "shop", partition: "eu" };
    const { consul, place } = startIntake(tenancy);
    consul.register("a", 0);
    place("a", 0, { tenancy });
    await pass(100);
    expect(new Set(consul.calls.map(({ route }) => route)).size).toBe(4);
    for (const { query } of consul.calls) expect(query).toEqual({ ...tenancy, dc: "dc1", leader: "" });
  });
});

describe("health", () => {
  test("a check's result has only its own node read", async () => {
    const { consul, registration } = await settled({ a: "dc1", b: "dc1" });
    const readsOfB = consul.readsOf("b");
    for (const [Status, failing] of [
      ["critical", true],
      ["warning", false],
    ]) {
      consul.check("a", 0, Status);
      await pass(300);
      expect(registration(0).checks).toEqual({ count: 1, failing });
    }
    await pass(30_000);
    expect(consul.readsOf("b")).toBe(readsOfB);
  });

  test("a failure that a read saw and the watch did not is not kept", async () => {
    const { consul, registration } = await settled({ a: "dc1" });
    // The check fails just as the sweep reads the node, and the watch answers while that answer is on its way.
    consul.node("a").checks.get(0).Status = "critical";
    consul.meddle = async ({ route }) => {
      if (route !== "/v1/health/node/:name") return;
      consul.meddle = () => {};
      consul.check("a", 0, "passing");
      await after(500);
    };
    consul.register("a", 0);
    await pass(2_000);
    expect(registration(0).checks.failing).toBe(false);
  });

  test("a check that starts out passing is found, though it wakes no watch", async () => {
    const { consul, place, registration } = await settled({ a: "dc1" });
    place("a", 1, { checks: 1 });
    await pass(5_000);
    consul.register("a", 1);
    await pass(300);
    expect(registration(1).checks.count).toBe(0);
    consul.check("a", 1, "passing");
    await pass(1_000);
    expect(registration(1).checks.count).toBe(1);
  });
});
