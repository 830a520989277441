import { expect, test } from "vitest";
import { Grant } from "../../src/api/access/grant.ts";
import { Rights } from "../../src/api/access/rights.ts";
import { addressesOf } from "../../src/client/index.ts";
import { until } from "../lab/until.ts";
import { address, NODE, record } from "../model/samples.ts";
import { servedPolicies } from "../policy/rig.ts";
import { enforcer, workload } from "../policy/samples.ts";
import { served } from "./served.ts";

const OTHER = { ...NODE, id: "n2", name: "worker-2", address: "192.0.2.20" };
const own = (id, ...ips) => record(id, { addresses: ips.map((ip) => address(ip, { sources: ["agent"] })) });
const bridged = (id, node = NODE) =>
  record(id, { node, network: "bridge", addresses: [address("172.26.64.2", { scope: "node" })] });
const failing = (name, fields = {}) => ({
  sources: [{ name, state: "failing", message: "away", answeredAt: null, nodes: null, ...fields }],
});

test("lists each address that is sent from once, and the library lists the same", async () => {
  const ports = ["192.0.2.99", "127.0.0.1"].map((hostIp) => ({ label: hostIp, hostIp, hostPort: 80, port: 80 }));
  const records = [
    own("dual", "10.0.0.1", "fd00::1"),
    bridged("one"),
    bridged("two"),
    record("host", { node: OTHER, addressStatus: "host", ports }),
    record("docker", {
      node: { ...OTHER, address: "192.0.2.30" },
      addressStatus: "unobserved",
      unobservedScope: "node",
    }),
    record("disputed", { addresses: [address("10.0.0.2", { conflict: true })] }),
    record("starting", { node: { ...OTHER, address: "192.0.2.40" }, addressStatus: "pending" }),
    record("sealed", { node: { ...OTHER, address: "192.0.2.50" }, network: "none" }),
  ];
  const { get } = await served(records);
  const v4 = ["10.0.0.1", "192.0.2.10", "192.0.2.20", "192.0.2.30", "192.0.2.99"];
  for (const [family, ips] of [
    [undefined, [...v4, "fd00::1"]],
    [4, v4],
    [6, ["fd00::1"]],
  ]) {
    const { body } = await get(`/v1/addresses?shared=true${family ? `&family=${family}` : ""}`);
    expect(body).toBe(`${ips.join("\n")}\n`);
    expect(addressesOf(records, { shared: true, family })).toEqual(ips);
  }
  expect(await get("/v1/addresses?job=absent")).toMatchObject({ status: 200, body: "" });
});

test.each([
  ["shared", false, bridged("b1234567-")],
  ["shared", false, record("b1234567-", { addressStatus: "host" })],
  ["unobserved", true, record("b1234567-", { addressStatus: "unobserved" })],
  ["no_node_address", true, bridged("b1234567-", { ...NODE, address: "127.0.0.1" })],
])("a list that would be short is a 409 %s that names the allocation", async (code, shared, odd) => {
  const records = [own("a", "10.0.0.1"), odd];
  const { status, body } = await (await served(records)).get(`/v1/addresses?shared=${shared}`);
  expect({ status, ...body.error }).toEqual({
    status: 409,
    code,
    message: expect.stringContaining("shop.web[0] (b1234567)"),
  });
  expect(() => addressesOf(records, { shared })).toThrow(expect.objectContaining(body.error));
});

test("blocks until the selection changes", async () => {
  const { get, park, publish } = await served([bridged("a")]);
  const { index } = await get("/v1/addresses?shared=true");
  const { answer } = await park(`/v1/addresses?shared=true&job=shop&index=${index}`);
  publish({ ...own("x", "10.0.0.9"), job: "other" });
  const moved = publish("a", bridged("b", OTHER));
  expect(await answer).toEqual({ status: 200, body: "192.0.2.20\n", index: moved.index });
});

test("an outage gives the last list or an error, and never a shorter list", async () => {
  expect((await (await served(null)).get("/v1/addresses")).status).toBe(503);
  const { url, get, publish, setHealth } = await served([own("a", "10.0.0.1"), bridged("b")]);
  const ask = async (more = "") => {
    const { status, body } = await get(`/v1/addresses?shared=true${more}`);
    return status === 200 ? body : `${status} ${body.error.code}`;
  };
  const WHOLE = "10.0.0.1\n192.0.2.10\n";

  setHealth({ stale: true, ...failing("nomad") });
  expect(await ask()).toBe(WHOLE);
  expect((await fetch(`${url}/v1/addresses?shared=true`)).headers.get("x-allocwatch-stale")).toBe("true");

  const unread = (id) => [{ id, namespace: "default", job: "shop", group: null, nodeId: null, nodeName: null }];
  setHealth({ stale: false, ...failing("nomad", { unread: unread("a") }) });
  expect(await ask()).toBe(WHOLE);
  setHealth(failing("nomad", { unread: unread("new") }));
  expect([await ask(), await ask("&job=other")]).toEqual(["503 incomplete", ""]);

  setHealth(failing("consul"));
  expect([await ask(), await ask("&service=www")]).toEqual([WHOLE, "503 incomplete"]);
  publish(record("c", { addressStatus: "pending" }));
  expect(await ask()).toBe("503 incomplete");

  // Nomad's one address need not be all that it has.
  publish(record("c", { node: OTHER, addresses: [address("10.0.0.3")] }));
  setHealth(failing("agents", { nodes: [NODE.id] }));
  expect(await ask()).toBe("10.0.0.1\n10.0.0.3\n192.0.2.10\n");
  setHealth(failing("agents", { nodes: [OTHER.id] }));
  expect(await ask()).toBe("503 incomplete");
});

test("a team gets its own addresses, and hears nothing of another's allocations", async () => {
  const grant = new Grant(new Rights({ namespaces: ["default"], own: null, equalsService: false }));
  const { get } = await served([own("a", "10.0.0.1"), { ...bridged("b"), namespace: "other" }], {
    callers: { admit: async () => grant },
  });
  expect((await get("/v1/addresses")).body).toBe("10.0.0.1\n");
  expect((await get("/v1/addresses?namespace=other")).status).toBe(403);
});

test("after a restart with no store, the list waits for an enforcing agent that other nodes remember", async () => {
  const rig = await servedPolicies([workload("api-1", 2, ["10.0.0.2"])]);
  const ask = async () => (await rig.get("/v1/addresses")).status;
  expect(await ask()).toBe(200);
  rig.setTable("enforcers", new Map([["n2", enforcer(2, { recalled: true })]]));
  await until(async () => (await ask()) === 503);
  rig.setTable("enforcers", new Map([["n2", enforcer(2)]]));
  await until(async () => (await ask()) === 200);
});

test("a team learns whether a node exists, but is given only the names of those that it runs on", async () => {
  const rig = await servedPolicies([workload("api-1", 1, [])]);
  rig.setTable(
    "nodeNames",
    new Map([
      ["n1", "worker-1"],
      ["n2", "vault"],
    ]),
  );
  const ask = async (node, headers) => (await rig.get(`/v1/nodes/lookup?node=${node}`, headers)).body;
  const team = { "x-team": "default" };
  expect(await Promise.all(["vault", "n2", "worker-1.lan", "vault.lan"].map((node) => ask(node, team)))).toEqual([
    { exists: true, meant: null },
    { exists: true, meant: null },
    { exists: false, meant: "worker-1" },
    { exists: false, meant: null },
  ]);
  expect(await ask("vault.lan")).toEqual({ exists: false, meant: "vault" });
});
