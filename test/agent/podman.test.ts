import { randomUUID } from "node:crypto";
import { copyFileSync, mkdirSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { describeWith, eventually, openLab, program, startAgent, until } from "../lab/index.ts";
import { allocation, EVENTS_ONLY, flat, probeBecomes } from "./reports.ts";

const describe = await describeWith("cni", "podman", "busybox");

// Nomad's Podman driver is a separate download, so these containers are started by hand, under the names it gives.
describe("the Podman probe", () => {
  let lab, machine, agent, service, argv: string[], env;
  const podman = async (...args: string[]) => (await machine.run([...argv, ...args], env)).trim();
  const interfacesOf = async (id: string) => (await allocation(agent, id))?.tasks[0]?.interfaces;

  async function run(network: string, id: string = randomUUID()) {
    const image = ["--rootfs", join(machine.directory, "image"), "/busybox", "sleep", "86400"];
    await podman("run", "--detach", `--name=main-${id}`, `--network=${network}`, "--ulimit=host", ...image);
    return id;
  }

  async function matchesKernel(id: string, scopes: string[]) {
    const pid = await podman("inspect", "--format={{.State.Pid}}", `main-${id}`);
    const listing = await machine.run([
      "nsenter",
      `--target=${pid}`,
      "--net",
      "ip",
      "-o",
      "addr",
      "show",
      "scope",
      "global",
    ]);
    const kernel = [...listing.matchAll(/(\S+) +inet6? ([^/]+)/g)].map(([, name, ip]) => ({ ip, interface: name }));
    await eventually(async () => {
      const interfaces = await interfacesOf(id);
      expect(flat(interfaces)).toEqual(new Set(kernel));
      expect(interfaces?.map(({ scope }) => scope)).toEqual(scopes);
    });
  }

  beforeAll(async () => {
    lab = await openLab();
    machine = await lab.machine();
    const { directory } = machine;
    mkdirSync(join(directory, "image"));
    copyFileSync(await program("busybox"), join(directory, "image/busybox"));
    // Podman keeps its locks there, and they must not be the host's.
    await machine.run(["sh", "-ec", "mount -n -t tmpfs tmpfs /dev/shm; mkdir /run/podman"]);
    const settings = `
      [engine]
      cgroup_manager = "cgroupfs"
      events_logger = "file"
      [network]
      network_config_dir = "${directory}/networks"`;
    env = { CONTAINERS_CONF: machine.write("containers.conf", settings) };
    argv = [await program("podman"), `--root=${directory}/storage`, "--runroot=/run/storage", "--storage-driver=vfs"];
    agent = await startAgent({ machine, dataDir: directory }, EVENTS_ONLY);
    await probeBecomes(agent, "podman", "off");
    service = await machine.start([...argv, "system", "service", "--time=0", "unix:///run/podman/podman.sock"], {
      env,
    });
    await probeBecomes(agent, "podman", "ok");
  });
  afterAll(() => lab?.close());

  test("follows a container from the default bridge, onto a second network, to its end", async () => {
    const id = await run("bridge");
    await matchesKernel(id, ["node"]);
    await podman("network", "create", "--subnet=10.8.0.0/24", "lan");
    await podman("network", "connect", "lan", `main-${id}`);
    await matchesKernel(id, ["node", "cluster"]);
    await podman("kill", `main-${id}`);
    await until(async () => !(await allocation(agent, id)));
  });

  test("gives nothing to a container on the host's network, or in its group's", async () => {
    const group = randomUUID();
    await machine.run(["sh", "-ec", `ip netns add ${group}; ip -n ${group} addr add 10.8.1.1/32 dev lo`]);
    for (const id of [await run("host"), await run(`ns:/var/run/netns/${group}`, group)]) {
      expect(await until(() => interfacesOf(id))).toEqual([]);
    }
    expect(flat((await allocation(agent, group))?.interfaces)).toEqual(new Set([{ ip: "10.8.1.1", interface: "lo" }]));
  });

  test("catches up with what happened while the service was down", async () => {
    const ended = await run("bridge");
    await matchesKernel(ended, ["node"]);
    await service.kill();
    await probeBecomes(agent, "podman", "failing");
    await podman("kill", `main-${ended}`);
    const started = await run("bridge");
    await service.start();
    await probeBecomes(agent, "podman", "ok");
    expect(await allocation(agent, ended)).toBeUndefined();
    await matchesKernel(started, ["node"]);
  });
});
