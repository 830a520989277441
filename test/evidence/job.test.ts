import { expect, test } from "vitest";
import { allocationIps, portTargets } from "../../src/model/reach.ts";
import { JobReader } from "../../src/sources/nomad/job.ts";
import { allocationSchema, toPlacement } from "../../src/sources/nomad/placement.ts";
import { address, NODE, record } from "../model/samples.ts";

const specOf = (group, job = {}, reader = new JobReader([])) =>
  reader.parse({ ...job, TaskGroups: [{ Name: "web", ...group }] }).groups.get("web");
const BRIDGE = [{ Mode: "bridge" }];

test.each([
  ["docker", "", [], { network: "own", scope: "node" }],
  ["docker", "", BRIDGE, { network: "shared" }],
  ["docker", "lan", BRIDGE, { network: "own", scope: "cluster" }],
  ["podman", "lan", BRIDGE, { network: "shared" }],
  ["podman", "bridge:ip=10.88.0.9", [], { network: "own", scope: "node" }],
  ["docker", "none", [], { network: "none" }],
  ["docker", "${meta.net}", [], { network: "own", scope: "node" }],
  ["docker", "br${meta.rest}", [], { network: "own", scope: "node" }],
  ["docker", "backend-${node.datacenter}", [], { network: "own", scope: "cluster" }],
  ["docker", "container:vpn-${NOMAD_ALLOC_ID}", [], { network: "joined", joins: "vpn" }],
  ["podman", "task:vpn", [], { network: "joined", joins: "vpn" }],
  ["docker", "container:nomad_init_${NOMAD_ALLOC_ID}", BRIDGE, { network: "shared" }],
  ["docker", "container:stranger-${NOMAD_ALLOC_ID}", [], { network: "own" }],
])("%s in the mode %j, in the networks %j, is %j", (Driver, network_mode, Networks, expected) => {
  const Tasks = [{ Name: "app", Driver, Config: { network_mode } }, { Name: "vpn" }];
  expect(specOf({ Networks, Tasks }).tasks[0]).toMatchObject(expected);
});

test.each([
  [{ network_interface: [{ bridge: [{ name: "virbr0" }] }] }, "node"],
  [{ network_interface: [{ bridge: [{ name: "${meta.bridge}" }] }] }, "node"],
  [{ network_interface: [{ bridge: [{ name: "br-lan" }] }] }, "cluster"],
  [{ network_interface: "eth0", ports: 7, network_mode: [] }, "cluster"],
  [null, "cluster"],
])("a VM with the config %j has the scope %s", (Config, scope) => {
  expect(specOf({ Tasks: [{ Name: "vm", Driver: "virt", Config }] }).tasks[0].scope).toBe(scope);
});

test("a service's place in Consul is the task's, else the group's, else the job's", () => {
  const Services = [{ Name: "db", Cluster: "default" }];
  const Tasks = [
    { Name: "a", Services, Consul: { Namespace: "task", Cluster: "second" } },
    { Name: "b", Services: [{ Name: "db", Provider: "nomad" }] },
  ];
  const { services } = specOf(
    { Services, Tasks, Consul: { Partition: "east", Cluster: "default" } },
    { ConsulNamespace: "job" },
  );
  expect(services.map(({ tenancy }) => tenancy)).toEqual([
    { ns: "job", partition: "east" },
    { ns: "task", partition: "east", cluster: "second" },
    undefined,
  ]);
});

test("a spec is current only for the keys that it was read with, in any order", () => {
  const spec = specOf({}, {}, new JobReader(["a", "b*"]));
  const readers = [["b*", "a", "a"], ["a"], []].map((keys) => new JobReader(keys));
  expect(readers.map((reader) => reader.isCurrent(spec))).toEqual([true, false, false]);
  expect(new JobReader([]).isCurrent({ ...spec, reader: undefined })).toBe(false);
});

test("a port belongs to the task that names it, or to the only one that could", () => {
  const docker = (Name, ...ports) => ({ Name, Driver: "docker", Config: { ports } });
  const spec = specOf({ Tasks: [docker("a", "http", "x-${meta.a}"), docker("b", "db", "x-${meta.b}", "y-${meta.b}")] });
  const Ports = ["http", "db", "x-1", "y-1", "spare"].map((Label) => ({ Label, Value: 1 }));
  const head = { ID: "a", Namespace: "default", JobID: "shop", NodeID: "n1", ModifyIndex: 1, TaskGroup: "web" };
  const { ports } = toPlacement(allocationSchema.parse({ ...head, AllocatedResources: { Shared: { Ports } } }), spec);
  expect(ports.map(({ task }) => task)).toEqual(["a", "b", undefined, "b", undefined]);
});

test.each([
  ["docker", { port_map: [{ http: 80 }] }, [80, 20_001]],
  ["docker", { port_map: [{ http: "80" }, { constructor: 81 }] }, [80, 81]],
  ["podman", { port_map: { http: 80 } }, [80, 20_001]],
  ["docker", { port_map: [{ http: "${meta.port}" }] }, [20_000, 20_001]],
  ["docker", { port_map: [{ http: 80 }], network_mode: "host" }, [20_000, 20_001]],
  ["qemu", { port_map: [{ http: 80 }] }, [20_000, 20_001]],
])("%s with %j listens on %j", (Driver, Config, expected) => {
  const DynamicPorts = ["http", "constructor"].map((Label, i) => ({ Label, Value: 20_000 + i }));
  const head = { ID: "a", Namespace: "default", JobID: "shop", NodeID: "n1", ModifyIndex: 1, TaskGroup: "web" };
  const AllocatedResources = { Tasks: { app: { Networks: [{ IP: "192.0.2.11", DynamicPorts }] } } };
  const spec = specOf({ Tasks: [{ Name: "app", Driver, Config }] });
  const { ports } = toPlacement(allocationSchema.parse({ ...head, AllocatedResources }), spec);
  expect(ports.map(({ port }) => port)).toEqual(expected);
});

const ofTask = (ip, task, fields = {}) => address(ip, { kind: "driver", task, ...fields });
const MAPPED = ["192.0.2.11:20000"];

test.each([
  ["the group's addresses", [address("10.0.0.1"), address("fd00::1")], undefined, ["10.0.0.1:80", "fd00::1:80"]],
  ["the only network", [ofTask("10.0.0.1", "a")], undefined, ["10.0.0.1:80"]],
  ["no guess between two", [ofTask("10.0.0.1", "a"), ofTask("10.0.0.2", "b")], undefined, MAPPED],
  ["its task's", [address("10.0.0.1"), ofTask("10.0.0.2", "b")], "b", ["10.0.0.2:80"]],
  ["a sibling's that its task has joined", [ofTask("10.0.0.1", "a", { sharedWith: ["b"] })], "b", ["10.0.0.1:80"]],
  ["the host's, for a task with none", [ofTask("10.0.0.1", "a")], "b", MAPPED],
  [
    "the host's, for a task on a default bridge",
    [address("10.0.0.1"), ofTask("172.17.0.2", "b", { scope: "node" })],
    "b",
    MAPPED,
  ],
])("a port is reached at %s", (_, addresses, task, expected) => {
  const targets = portTargets(record("a", { addresses }), {
    label: "http",
    hostIp: "192.0.2.11",
    hostPort: 20_000,
    port: 80,
    task,
  });
  expect(targets.map(({ ip, port }) => `${ip}:${port}`)).toEqual(expected);
});

test.each([
  [{ addresses: [address("10.0.0.1")] }, ["10.0.0.1"]],
  [{ addresses: [address("10.0.0.1", { conflict: true })] }, []],
  [{ addressStatus: "pending" }, []],
  [{ network: "none" }, []],
  [{ network: "bridge", addressStatus: "pending" }, [NODE.address]],
  [{ network: null, addressStatus: "host", ports: [{ hostIp: "192.0.2.11" }] }, ["192.0.2.11"]],
  [{ network: null, ports: [{ hostIp: "127.0.0.1" }, { hostIp: "192.0.2.11" }, { hostIp: "::1" }] }, ["192.0.2.11"]],
  [{ network: null, ports: [{ hostIp: "127.0.0.1" }] }, []],
  [{ network: null, ports: [{ hostIp: "127.0.0.1" }], node: { ...NODE, address: "127.0.0.1" } }, ["127.0.0.1"]],
])("an allocation with %j is reached at %j", (fields, ips) => {
  expect(allocationIps(record("a", fields))).toEqual(ips);
});
