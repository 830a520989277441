import { join } from "node:path";
import { configureCni } from "./cni.ts";
import type { Consul } from "./consul.ts";
import { IMAGE, startDocker } from "./docker.ts";
import type { Machine } from "./machine.ts";
import { type Nomad, prepareAgent } from "./nomad.ts";
import { missing, program } from "./programs.ts";
import { VirtualMachine } from "./virtual.ts";

export interface NodeOptions {
  name?: string;
  /** Runs it on this machine, such as a virtual one, and under its name. */
  machine?: Machine | undefined;
  /** HCL that Nomad merges over the lab's own settings. */
  config?: string;
  /** Runs a Consul agent on the node, joined to this server. */
  consul?: Consul;
  docker?: boolean;
  /** A built command line. Its gate is installed for `bridge`, the standard CNI networks and Docker. */
  gate?: string[];
  /** More CNI networks: each name's list of plugins. */
  cni?: Record<string, object[]>;
}

export interface KernelAddress {
  ip: string;
  interface: string;
}

export type Node = Awaited<ReturnType<typeof startNode>>;

/** Starts a Nomad client on its own machine, and resolves once it can take work. */
export async function startNode(nomad: Nomad, options: NodeOptions = {}) {
  const machine = options.machine ?? (await nomad.lab.machine(options.name ?? nomad.lab.uniqueName("node")));
  const { name, address } = machine;
  const gate = options.gate && join(machine.directory, "gate");
  if (options.gate) {
    const paths = ["--install", `${gate}`, "--nomad-data-dir", join(machine.directory, "nomad")];
    await nomad.lab.host.run([...options.gate, "gate", ...paths]);
  }
  const [engine, consul, cni] = await Promise.all([
    options.docker ? startDocker(machine, gate) : undefined,
    options.consul?.startClient(machine),
    missing("cni").then((absent) => (absent.length === 0 ? configureCni(machine, options.cni, gate) : undefined)),
  ]);
  const role = `
    client {
      enabled = true
      servers = ${JSON.stringify(nomad.servers.map((server) => server.rpcAddress))}
      network_interface = "${machine.isolated ? "eth0" : process.platform === "darwin" ? "lo0" : "lo"}"
      # Made up, so that the scheduler never runs out.
      cpu_total_compute = 100000
      memory_total_mb = 100000
      # A full disk would otherwise make the client collect dead allocations at once.
      gc_disk_usage_threshold = 100
      # The default would copy all of /usr to the virtual disk, for each task of the exec driver.
      ${machine instanceof VirtualMachine ? `chroot_env { "${await program("busybox")}" = "/bin/busybox", "/etc/passwd" = "/etc/passwd" }` : ""}
      options {
        "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean"
        "driver.allowlist" = "raw_exec,exec,mock_driver${engine ? ",docker" : ""}"
      }
    }
    plugin "raw_exec" { config { enabled = true } }
    plugin "docker" {
      config {
        endpoint = "unix://${engine ? "/run/docker.sock" : `${machine.directory}/no-docker`}"
        infra_image = "${IMAGE}"
        gc { image = false }
        volumes { enabled = true }
      }
    }
    ${consul ? `consul { address = "${new URL(consul.api.url).host}", token = "${consul.token ?? ""}" }` : ""}`;

  const { api, start } = await prepareAgent(machine, nomad.options);
  if (nomad.token) api.headers["X-Nomad-Token"] = nomad.token;
  let id = "";
  const agent = await start([role, cni, options.config], async () => {
    id = (await api.get("/v1/agent/self")).stats.client.node_id;
    const { Status, Drivers, Attributes } = await nomad.api.get(`/v1/node/${id}`);
    return Status === "ready" && (!engine || Drivers.docker.Healthy) && (!consul || Attributes["consul.version"]);
  });

  function docker(...args: string[]) {
    if (!engine) throw new Error(`${name} was started without Docker`);
    return engine.docker(...args);
  }

  /** The container that has been in the group's namespace for longest. A restarted pause container is in another. */
  async function containerInGroup(allocId: string) {
    const ids = await docker("ps", "--all", "--quiet", `--filter=name=${allocId}`);
    if (ids === "") return undefined;
    const all = JSON.parse(await docker("inspect", ...ids.split("\n")));
    const pause = all.find(({ Name }) => Name === `/nomad_init_${allocId}`);
    return all
      .filter(
        (each) => each.State.Running && (each === pause || each.HostConfig.NetworkMode === `container:${pause?.Id}`),
      )
      .sort((a, b) => Date.parse(a.State.StartedAt) - Date.parse(b.State.StartedAt))[0]?.Id;
  }

  /** The words that put a command in an allocation's network namespace, or in that of one of its containers. */
  async function enter(allocId: string, task?: string) {
    const container = task ? `${task}-${allocId}` : engine && (await containerInGroup(allocId));
    const path = container
      ? `/proc/${await docker("inspect", "--format={{.State.Pid}}", container)}/ns/net`
      : `/run/netns/${allocId}`;
    return ["nsenter", `--net=${path}`];
  }

  /** What the kernel says that an allocation, or one of its containers, holds: no loopback or link-local. */
  async function addresses(allocId: string, task?: string): Promise<KernelAddress[]> {
    const links: { ifname: string; addr_info: { local?: string; scope?: string; dadfailed?: true }[] }[] = JSON.parse(
      await machine.run([...(await enter(allocId, task)), "ip", "-j", "addr"]),
    );
    return links.flatMap(({ ifname, addr_info }) =>
      addr_info.flatMap(({ local, scope, dadfailed }) =>
        local && scope === "global" && !dadfailed ? [{ ip: local, interface: ifname }] : [],
      ),
    );
  }

  const daemons = { dockerd: engine?.process, containerd: engine?.containerd };
  return { ...agent, id, name, address, gate, consul, ...daemons, docker, enter, addresses };
}
