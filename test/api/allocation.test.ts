import { expect, test } from "vitest";
import { address, record } from "../model/samples.ts";
import { served } from "./served.ts";

const ID = "3898027f-c643-1d0f-fea0-d6d818525733";
const own = (ip, task) => address(ip, { kind: "driver", task });

test("finds a record by a unique prefix, blocks on it, and is a 404 once it is removed", async () => {
  const { feed, get, park, publish } = await served([record(ID), record("38aa")]);
  expect((await get("/v1/allocation/3898027F")).body).toEqual({
    index: feed.index,
    stale: false,
    allocation: record(ID),
  });
  expect((await get("/v1/allocation/38")).body.error.code).toBe("ambiguous_prefix");
  const { answer } = await park(`/v1/allocation/3898?index=${feed.index}`);
  publish("38aa");
  const { index } = publish(ID);
  expect(await answer).toMatchObject({ status: 404, index, body: { error: { code: "not_found" } } });
});

test.each([
  ["", { addresses: [address("10.0.0.1"), address("fd00::1")] }, "10.0.0.1\n"],
  ["&family=6", { addresses: [address("10.0.0.1"), address("fd00::1")] }, "fd00::1\n"],
  ["", { addresses: [address("10.0.0.1", { conflict: true }), address("10.0.0.2")] }, "10.0.0.2\n"],
  ["&task=b", { addresses: [address("10.0.0.1"), own("10.0.0.2", "b")] }, "10.0.0.2\n"],
  ["&task=a", { addresses: [address("10.0.0.1"), own("10.0.0.2", "b")] }, "10.0.0.1\n"],
  ["&task=a", { addresses: [address("10.0.0.1")], addressStatus: "pending" }, "pending"],
  ["&task=a", { addresses: [own("10.0.0.2", "b")] }, "no_address"],
  ["&task=a", { addresses: [{ ...own("10.0.0.2", "vpn"), sharedWith: ["a"] }] }, "10.0.0.2\n"],
  ["&family=6", { addresses: [address("10.0.0.1")] }, "no_address"],
  ["", { addresses: [address("10.0.0.1", { conflict: true })] }, "conflict"],
  ["", { addressStatus: "unobserved" }, "unobserved"],
])("/ip%s of %j is %j", async (query, fields, expected) => {
  const { body } = await (await served([record(ID, fields)])).get(`/v1/allocation/${ID}/ip?wait=0${query}`);
  expect(body.error?.code ?? body).toBe(expected);
});

test("/ip answers at once for the host's network", async () => {
  const { get } = await served([record(ID, { addressStatus: "host" })]);
  expect(await get(`/v1/allocation/${ID}/ip?wait=5m`)).toMatchObject({
    status: 404,
    body: { error: { code: "host" } },
  });
});

test("/ip waits for an allocation that it has not seen, and then for its address", async () => {
  const { park, publish } = await served();
  const { answer } = await park(`/v1/allocation/${ID}/ip`);
  publish(record(ID, { addressStatus: "pending" }));
  await new Promise(setImmediate);
  publish(record(ID, { addresses: [address("10.0.0.1")] }));
  expect((await answer).body).toBe("10.0.0.1\n");
});

test("/ip holds back a driver's address while the feed is stale", async () => {
  const { get, park, setHealth } = await served([record(ID, { addresses: [own("10.0.0.2", "b")] })]);
  setHealth({ stale: true });
  expect((await get(`/v1/allocation/${ID}/ip?wait=0`)).body.error.code).toBe("stale");
  const { answer } = await park(`/v1/allocation/${ID}/ip`);
  setHealth({ stale: false });
  expect((await answer).body).toBe("10.0.0.2\n");
});

test("Prometheus gets the cluster-scoped address, else the host's mapping", async () => {
  const ports = ["http", "admin"].map((label, n) => ({
    label,
    hostIp: "192.0.2.10",
    hostPort: 20_000 + n,
    port: 80 + n,
  }));
  const { get } = await served([
    record("a", { ports, addresses: [address("fd00::1")] }),
    record("b", { ports, addresses: [address("172.26.64.2", { scope: "node" })] }),
    record("c", { ports, addresses: [address("10.0.0.1", { conflict: true })] }),
  ]);
  const { body } = await get("/v1/sd/prometheus?port=admin");
  expect(body.flatMap(({ targets }) => targets)).toEqual(["[fd00::1]:81", "192.0.2.10:20001", "192.0.2.10:20001"]);
  expect(body[0].labels).toMatchObject({ __meta_allocwatch_job: "shop", __meta_allocwatch_port: "admin" });
});

test("Prometheus pairs each port with the address of the task that listens on it", async () => {
  const port = (task, number) => ({ label: task, task, hostIp: "192.0.2.10", hostPort: 20_000 + number, port: number });
  const { get } = await served([
    record("a", {
      ports: [port("web", 80), port("db", 81)],
      addresses: [own("10.0.0.1", "web"), own("10.0.0.2", "db")],
    }),
  ]);
  expect((await get("/v1/sd/prometheus")).body.flatMap(({ targets }) => targets)).toEqual([
    "10.0.0.1:80",
    "10.0.0.2:81",
  ]);
});
