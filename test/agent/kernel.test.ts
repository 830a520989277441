import { randomUUID } from "node:crypto";
import { readFileSync } from "node:fs";
import { afterAll, beforeAll, expect, test } from "vitest";
import { ALLOCWATCH, Api, describeWith, eventually, openLab, startAgent, until } from "../lab/index.ts";
import { allocation, EVENTS_ONLY, probeBecomes, report } from "./reports.ts";

const describe = await describeWith("root", "ps");

describe("the kernel probe", () => {
  let lab, machine, agent;
  const sh = (script: string) => machine.run(["sh", "-ec", script]);
  const shows = (id: string, interfaces: Record<string, string[]> | undefined) =>
    eventually(async () => {
      const seen = (await allocation(agent, id))?.interfaces;
      expect(seen && Object.fromEntries(seen.map(({ name, addresses }) => [name, addresses]))).toEqual(interfaces);
    });
  const processes = async () => (await machine.run(["ps", "-eo", "pid=,args="])).split("\n");
  const pidOf = async (pattern: RegExp) => (await processes()).find((line) => pattern.test(line))?.match(/\d+/)?.[0];
  const MONITOR = /^ *\d+ ip .*monitor/;
  const SHELL = /^ *\d+ sh -c .*monitor/;

  /** Both ends of its veth pair are inside, so the host knows nothing of this namespace. */
  async function namespace(ip: string) {
    const id = randomUUID();
    await sh(
      `ip netns add ${id}; ip -n ${id} link add eth0 type veth peer name far; ip -n ${id} addr add ${ip}/24 dev eth0`,
    );
    await shows(id, { eth0: [ip] });
    return id;
  }

  beforeAll(async () => {
    lab = await openLab();
    machine = await lab.machine();
    await sh("rmdir /run/netns");
    agent = await startAgent({ machine, dataDir: machine.directory }, EVENTS_ONLY);
  });
  afterAll(() => lab?.close());

  test("works where the other probes cannot, and they say why", async () => {
    expect((await report(agent)).probes).toEqual([
      { name: "kernel", state: "ok", message: null },
      { name: "client-state", state: "off", message: expect.stringMatching(/state\.db.*ENOENT.*nomad agent -dev/) },
      { name: "docker", state: "off", message: expect.stringMatching(/docker\.sock.*ENOENT/) },
      { name: "podman", state: "off", message: expect.stringMatching(/podman\.sock.*ENOENT/) },
    ]);
  });

  test("follows a namespace that is made later and has no peer on the host, and leaves the host as it was", async () => {
    const id = await namespace("10.9.0.10");
    await sh(`ip -n ${id} addr add 10.9.0.9/24 dev eth0; ip -n ${id} addr add FD00:0::9/64 dev eth0 nodad`);
    await shows(id, { eth0: ["10.9.0.9", "10.9.0.10", "fd00::9"] });
    await sh(`ip -n ${id} addr del 10.9.0.9/24 dev eth0; ip -n ${id} link set lo up`);
    await sh(`ip -n ${id} addr add 10.9.9.9/32 dev lo; ip -n ${id} addr add 169.254.1.1/16 dev eth0`);
    await shows(id, { eth0: ["10.9.0.10", "fd00::9"], lo: ["10.9.9.9"] });
    await sh(`ip -n ${id} link set eth0 name net0`);
    await shows(id, { net0: ["10.9.0.10", "fd00::9"], lo: ["10.9.9.9"] });
    await sh(`ip -n ${id} link del net0; ip -n ${id} addr del 10.9.9.9/32 dev lo`);
    await shows(id, {});
    expect(JSON.parse(await sh("ip -json netns list"))).toEqual([{ name: id }]);
  });

  test("lists an IPv6 address only once it is no longer tentative", async () => {
    const id = await namespace("10.9.1.1");
    await sh(`ip -n ${id} addr add fd00::1/64 dev eth0; ip -n ${id} addr add 10.9.1.2/24 dev eth0`);
    await shows(id, { eth0: ["10.9.1.1", "10.9.1.2"] });
    await sh(`ip -n ${id} link set far up; ip -n ${id} link set eth0 up`);
    await shows(id, { eth0: ["10.9.1.1", "10.9.1.2", "fd00::1"] });
    await sh(`ip netns del ${id}`);
  });

  test("names an address that failed duplicate address detection", async () => {
    const id = await namespace("10.9.7.1");
    await sh(
      `ip -n ${id} link set far up; ip -n ${id} link set eth0 up; ip -n ${id} addr add fd00::7/64 dev far nodad`,
    );
    await shows(id, { eth0: ["10.9.7.1"], far: ["fd00::7"] });
    await sh(`ip -n ${id} addr add fd00::7/64 dev eth0`);
    await eventually(async () => expect((await allocation(agent, id))?.duplicates).toEqual(["fd00::7"]));
    await shows(id, { eth0: ["10.9.7.1"], far: ["fd00::7"] });
    await sh(`ip netns del ${id}`);
  });

  test("leaves out a network that exists only inside, but not tunnels, floating addresses or a bridged uplink", async () => {
    const id = randomUUID();
    const ip = (...commands: string[]) => sh(commands.map((command) => `ip -n ${id} ${command}`).join("; "));
    await sh(
      `ip netns add ${id}; ip netns add nested; ip link add up-${id.slice(0, 4)} type veth peer name eth0 netns ${id}`,
    );
    await ip("link add docker0 type bridge", "addr add 172.17.0.1/16 dev docker0", "addr add 10.9.8.1/24 dev eth0");
    await shows(id, { eth0: ["10.9.8.1"] });

    await ip("link add veth1 master docker0 type veth peer name eth0 netns nested");
    await ip("link add veth2 type veth peer name eth1 netns nested", "addr add 10.244.0.1/32 dev veth2");
    await ip("link add near type veth peer name far", "addr add 10.245.0.1/24 dev near");
    await ip("link add link docker0 name stacked type macvlan", "addr add 172.17.0.9/16 dev stacked");
    await ip(
      "link add overlay type vxlan id 7 dstport 4789",
      "addr add 10.9.9.1/24 dev overlay",
      "addr add 10.9.9.2/32 dev lo",
    );
    const kept = { eth0: ["10.9.8.1"], overlay: ["10.9.9.1"], lo: ["10.9.9.2"] };
    await shows(id, kept);

    await ip("link add br0 type bridge", "addr add 10.9.8.2/24 dev br0", "link set eth0 master br0");
    await shows(id, { ...kept, br0: ["10.9.8.2"] });
    await sh(`ip netns del ${id}; ip netns del nested`);
  });

  test("does not keep a deleted namespace alive, and follows the next of the same name", async () => {
    const id = await namespace("10.9.2.1");
    await sh(`ip link add outside type veth peer name inside netns ${id}`);
    await sh(`ip netns del ${id}; ip netns add ${id}`);
    await shows(id, {});
    await until(async () => !(await sh("ip link")).includes("outside"));
    await sh(`ip -n ${id} addr add 10.9.2.2/32 dev lo`);
    await shows(id, { lo: ["10.9.2.2"] });
    await sh(`ip netns del ${id}`);
    await shows(id, undefined);
  });

  test("waits for a namespace's file to be mounted, and never lists the host's addresses", async () => {
    const id = randomUUID();
    await sh(`touch /run/netns/${id}; ip netns add not-an-allocation`);
    await namespace("10.9.3.1");
    await shows(id, undefined);
    await sh(`mount --bind /proc/1/ns/net /run/netns/${id}`);
    await shows(id, {});
    expect(JSON.stringify(await report(agent))).not.toMatch(new RegExp(`${machine.address}|not-an-allocation`));
  });

  test("starts no process, and keeps its index, when addresses are only renewed", async () => {
    const id = await namespace("10.9.4.1");
    const shell = await pidOf(SHELL);
    const faultsOfChildren = (stat: string) => stat.split(") ")[1]?.split(" ")[8];
    const started = async () => [
      faultsOfChildren(await sh(`cat /proc/${shell}/stat`)),
      faultsOfChildren(readFileSync(`/proc/${agent.process.pid}/stat`, "utf8")),
      (await report(agent)).index,
    ];
    // The reads that the set-up caused may still be under way at first.
    await eventually(async () => {
      const before = await started();
      await sh(
        `for i in $(seq 50); do ip -n ${id} addr change 10.9.4.1/24 dev eth0 valid_lft 900 preferred_lft 900; done`,
      );
      expect(await started()).toEqual(before);
    });
    const before = await started();
    await namespace("10.9.4.2");
    expect((await started())[0]).not.toBe(before[0]);
  });

  test("says that it failed when its monitor dies, starts another, and misses nothing", async () => {
    const id = await namespace("10.9.5.1");
    const monitor = await pidOf(MONITOR);
    await sh(`kill -STOP ${monitor}; ip -n ${id} addr add 10.9.5.2/24 dev eth0; kill -KILL ${monitor}`);
    await shows(id, { eth0: ["10.9.5.1", "10.9.5.2"] });
    await probeBecomes(agent, "kernel", "ok");
    expect(agent.process.log).toMatch(/"probe":"kernel".*probe is failing/);
    await sh(`ip -n ${id} addr del 10.9.5.2/24 dev eth0`);
    await shows(id, { eth0: ["10.9.5.1"] });
  });

  test("leaves no process behind when it is killed", async () => {
    expect(await pidOf(MONITOR)).toBeDefined();
    await agent.process.kill();
    await until(async () => !(await pidOf(MONITOR)) && !(await pidOf(SHELL)));
  });

  test("finds by its rescan what no event told, and stops cleanly", async () => {
    agent = await startAgent({ machine, dataDir: machine.directory }, { args: ["--rescan", "1s"] });
    const id = await namespace("10.9.6.1");
    await sh(`kill -STOP ${await pidOf(MONITOR)}; ip -n ${id} addr add 10.9.6.2/24 dev eth0`);
    await shows(id, { eth0: ["10.9.6.1", "10.9.6.2"] });
    expect(await agent.process.stop()).toBe(0);
    await until(async () => !(await pidOf(MONITOR)));
  });

  test.each(["sys_admin", "net_admin", "net_broadcast"])(
    "is off without %s, and claims nothing",
    async (capability) => {
      const listen = `${machine.address}:4657`;
      const api = new Api(lab, `http://${listen}`);
      const flags = ["--listen", listen, "--no-auth", "--nomad-data-dir", machine.directory];
      const sockets = ["--docker-socket", "/run/none", "--podman-socket", "/run/none"];
      const process = await machine.start(
        ["setpriv", `--bounding-set=-${capability}`, ...ALLOCWATCH, "agent", ...flags, ...sockets],
        { ready: () => api.text("/readyz") },
      );
      const { probes, allocations } = await report({ ...agent, api });
      expect(probes[0]).toEqual({ name: "kernel", state: "off", message: expect.stringMatching(/not permitted/) });
      expect(allocations).toEqual([]);
      await process.stop();
    },
  );
});
