import { readFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { macvlan } from "../lab/cni.ts";
import {
  AGENT_URL,
  ALLOCWATCH,
  describeWith,
  dockerTask,
  eventually,
  IMAGE,
  job,
  mockTask,
  nomadAtLeast,
  openLab,
  SECOND_NS,
  service,
  sleepTask,
  startAgent,
  startNode,
  startNomad,
  startRedis,
  task,
  until,
} from "../lab/index.ts";
import { REPO } from "../lab/programs.ts";
import { ips, watch } from "./watch.ts";

const describe = await describeWith("nomad", "mock_driver", "redis-server", "cni", "containers");

describe("each address goes to its owner, and stays there", () => {
  let lab, nomad, one, two;
  // Two services watch the one cluster: only the first asks the agents.
  let feed, withoutAgent;

  beforeAll(async () => {
    lab = await openLab();
    let redis;
    [nomad, redis] = await Promise.all([startNomad(lab), startRedis(lab)]);
    // Two networks with one pool each, on one wire: their IPAMs give the same addresses out twice.
    const twice = [macvlan({ subnet: "10.80.0.0/24" }, { subnet: "fd00:80::/64" })];
    const config = `client { meta { net = "bridge" } }`;
    [one, feed, withoutAgent] = await Promise.all([
      startNode(nomad, { name: "one", docker: true, config, cni: { twice } }),
      watch(nomad, redis, { args: ["--agent-url", AGENT_URL] }),
      watch(nomad, redis),
    ]);
    await startAgent(one);
    await one.docker("network", "create", "--driver=macvlan", "--opt=parent=eth0", "--subnet=10.60.0.0/24", "lan");
    two = await startNode(nomad, { name: "two", cni: { twice } });
    await startAgent(two);
  });
  afterAll(() => lab?.close());

  const run = async (name, options) => (await nomad.run(job(name, { node: "one", ...options })))[0].ID;
  const inDriverMode = (name, extra = {}) => ({
    Services: [service(name, "nomad", { AddressMode: "driver", ...extra })],
  });
  const inside = async (id, ...command) => one.machine.run([...(await one.enter(id)), ...command]);
  const lists = (id, expected) =>
    eventually(async () => expect(ips((await feed.shows(id, {})).addresses)).toEqual(expected));

  test("a group keeps its address when its pause container restarts", async () => {
    const id = await run("paused", { network: "bridge", tasks: [dockerTask()] });
    const [{ ip }] = await one.addresses(id);
    await feed.shows(id, { addresses: [{ ip, sources: ["agent", "nomad"] }] });
    await one.docker("restart", "--time=0", `nomad_init_${id}`);
    await inside(id, "ip", "addr", "add", "10.99.0.1/32", "dev", "eth0");
    await lists(id, ["10.99.0.1", ip]);
    expect(feed.released(id)).toEqual([]);
  });

  test("a task that joins its sibling's network has that address", async () => {
    const sidecar = { Name: "vpn", Lifecycle: { Hook: "prestart", Sidecar: true }, ...inDriverMode("vpn") };
    const id = await run("joined", {
      tasks: [
        dockerTask({ network_mode: "lan" }, sidecar),
        dockerTask({ network_mode: "container:vpn-${NOMAD_ALLOC_ID}" }),
      ],
    });
    const [{ ip }] = await one.addresses(id, "main");
    for (const each of [feed, withoutAgent]) {
      await each.shows(id, { addressStatus: "known", addresses: [{ ip, task: "vpn", sharedWith: ["main"] }] });
      expect(await each.api.text(`/v1/allocation/${id}/ip?task=main`)).toBe(`${ip}\n`);
    }
  });

  test("a bridge inside the namespace gives no address, and a floating address does", async () => {
    const id = await run("nested", { network: "cni/frontend" });
    const [{ ip }] = await one.addresses(id);
    await inside(id, "sh", "-ec", "ip link add docker0 type bridge; ip addr add 172.17.0.1/16 dev docker0");
    await inside(id, "ip", "addr", "add", "10.99.0.2/32", "dev", "lo");
    await lists(id, [ip, "10.99.0.2"]);
    expect(feed.everListed(id)).not.toContain("172.17.0.1");
  });

  test("each port goes with its own task's address", async () => {
    const at = (Name, driver_ip) => mockTask({ driver_ip }, { Name, ...inDriverMode(Name, { PortLabel: Name }) });
    const id = await run("pair", {
      ports: { api: 81, db: 82, spare: 83 },
      tasks: [at("api", "10.70.0.1"), at("db", "10.70.0.2")],
    });
    const { ports } = await feed.shows(id, { addresses: [{}, {}] });
    const spare = ports.find(({ label }) => label === "spare");
    const groups = await feed.api.get("/v1/sd/prometheus?job=pair");
    expect(new Set(groups.flatMap(({ targets }) => targets))).toEqual(
      new Set(["10.70.0.1:81", "10.70.0.2:82", `${one.address}:${spare.hostPort}`]),
    );
  });

  test("an address that fails duplicate detection stays with its first holder", async ({ skip }) => {
    skip(!(await nomadAtLeast("1.9")), "this Nomad reports no IPv6 address beside IPv4");
    const first = await run("first", { network: "cni/twice" });
    await lists(first, ["10.80.0.2", "fd00:80::2"]);
    const second = await run("second", { node: "two", network: "cni/twice" });
    expect((await nomad.allocation(second)).NetworkStatus.AddressIPv6).toBe("fd00:80::2");
    expect(ips(await two.addresses(second))).toEqual(["10.80.0.2"]);
    await feed.shows(second, { state: "running", addresses: [{ ip: "10.80.0.2", conflict: true }] });
    await feed.shows(first, { addresses: [{ conflict: true }, { ip: "fd00:80::2", conflict: false }] });
  });

  test("a network mode that the node fills in never makes its bridge cluster-wide", async () => {
    const id = await run("variable", {
      tasks: [dockerTask({ network_mode: "${meta.net}" }, inDriverMode("variable"))],
    });
    const [{ ip }] = await one.addresses(id, "main");
    for (const each of [feed, withoutAgent]) await each.shows(id, { addresses: [{ ip, scope: "node" }] });
  });

  test("the manual's job shows its container's address with no agent", async () => {
    const [, hcl] = /```hcl\n(.*?)```/s.exec(readFileSync(join(REPO, "docs/addresses.md"), "utf8"));
    const [{ ID }] = await nomad.run(await nomad.parse(hcl.replace("redis:7", IMAGE).replace("backend", "lan")));
    const [{ ip }] = await one.addresses(ID, "redis");
    await withoutAgent.shows(ID, { addresses: [{ ip, scope: "cluster", sources: ["nomad"] }] });
  });

  test("Docker's `none` is known to have no address, with no agent", async () => {
    const id = await run("none", { tasks: [dockerTask({ network_mode: "none" })] });
    expect(await one.addresses(id, "main")).toEqual([]);
    for (const each of [feed, withoutAgent])
      await each.shows(id, { state: "running", addressStatus: "known", addresses: [] });
  });

  test("a failed allocation keeps its address while its poststop task runs", async () => {
    const gate = one.machine.write("gate", "");
    const main = task("raw_exec", {
      command: "/bin/sh",
      args: ["-c", `until [ -s ${gate} ]; do sleep 0.1; done; exit 1`],
    });
    const id = await run("cleanup", {
      network: "cni/frontend",
      tasks: [main, sleepTask({ Name: "cleanup", Lifecycle: { Hook: "poststop" } })],
      group: {
        RestartPolicy: { Attempts: 0, Mode: "fail", Interval: 60 * SECOND_NS },
        ReschedulePolicy: { Attempts: 0, Unlimited: false },
      },
    });
    const [{ ip }] = await one.addresses(id);
    one.machine.write("gate", "open");
    await until(async () => (await nomad.allocation(id)).TaskStates.cleanup.State === "running");
    await inside(id, "ip", "addr", "add", "10.99.0.3/32", "dev", "eth0");
    await feed.shows(id, { state: "stopping", ready: false, addresses: [{ ip }, { ip: "10.99.0.3" }] });
    await withoutAgent.shows(id, { state: "stopping", addresses: [{ ip }] });
    expect(feed.released(id)).toEqual([]);
  });

  test("a node that advertises another's address is stale, until doctor's advice is followed", async () => {
    const three = await startNode(nomad, { name: "three", config: `advertise { http = "${one.address}:4646" }` });
    const id = await run("lost", { node: "three", tasks: [mockTask({ driver_ip: "10.70.0.3" })] });
    await feed.shows(id, { state: "running", addressStatus: "unobserved" });
    const stale = async (node) => (await feed.api.get(`/v1/allocations?node=${node}`)).stale;
    await eventually(async () => expect([await stale("one"), await stale("three")]).toEqual([false, true]));

    const doctor = lab.host.run([...ALLOCWATCH, "doctor"], feed.env);
    const { stdout } = await doctor.catch((error) => error);
    expect(stdout).toMatch(
      new RegExp(
        `fail +agents +three: .*runs on the node ${one.id.slice(0, 8)}, not on three \\(${three.id.slice(0, 8)}.*\\n.*advertise`,
      ),
    );

    const [, block, key] = /`(\w+) \{ (\w+) \}`/.exec(stdout);
    const advised = three.machine.write("advised.hcl", `${block} { ${key} = "${three.address}:4646" }`);
    three.process.argv.push(`-config=${advised}`);
    await Promise.all([three.process.restart(), startAgent(three)]);
    await eventually(async () => expect(await stale("three")).toBe(false));
  });
});
