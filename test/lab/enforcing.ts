import { fileURLToPath } from "node:url";
import { type Allocwatch, startAgent, startServe } from "./allocwatch.ts";
import { quickCommand } from "./build.ts";
import { macvlan } from "./cni.ts";
import { dockerTask, type JobOptions, job } from "./jobs.ts";
import type { Lab } from "./lab.ts";
import { type Node, startNode } from "./node.ts";
import { type NomadOptions, startNomad } from "./nomad.ts";
import type { Env, Process } from "./process.ts";
import { program } from "./programs.ts";
import { VIRTUAL_TIMEOUT_MS } from "./virtual.ts";

/** See the file for its modes. */
export const PACKETS = [process.execPath, fileURLToPath(new URL("packets.js", import.meta.url))];

/** Shorter than TCP's first retry. An open port that a starved machine answers later needs another try. */
const PROBE_MS = 700;

export interface EnforcingOptions {
  /** Runs Docker on the nodes, for the networks `docker/bridge` and `docker/lan`. */
  docker?: boolean;
  /** The names of the nodes that get the gate. `cni/ungated` is `cni/dual` without it. */
  gate?: string[];
  /** Makes `node1` a virtual machine, with cgroup v2 and systemd. */
  virtual?: boolean;
  /** Leaves `--recheck` at its default. Otherwise it is short, so that a test need not wait long for denials. */
  usualRecheck?: boolean;
  /** More CNI networks, as for `startNode`. */
  cni?: Record<string, object[]>;
  /** More HCL for `node1`. */
  config?: string;
  nomad?: NomadOptions;
  /** More for `serve --policies`. */
  serve?: { args?: string[]; env?: Env };
}

export interface Target {
  ip: string;
  /** None for ICMP. */
  port?: number;
  protocol?: "tcp" | "udp" | "icmp";
}

export type Enforcing = Awaited<ReturnType<typeof startEnforcing>>;
export type Workload = Awaited<ReturnType<Enforcing["run"]>>;

/**
 * Starts Nomad, `serve --policies`, and the nodes `node1` and `node2` with enforcing agents. `cni/dual` and `docker/lan`
 * share one subnet, which the nodes can reach too. As anywhere, a macvlan and its own node cannot reach each other, and
 * a bridge's addresses can be reached only on their own node.
 */
export async function startEnforcing(lab: Lab, options: EnforcingOptions = {}) {
  const [nomad, argv, virtual] = await Promise.all([
    startNomad(lab, options.nomad),
    quickCommand(lab),
    options.virtual ? lab.virtualMachine("node1") : undefined,
  ]);
  const [serve, ...nodes] = await Promise.all([
    startServe(lab, {
      argv,
      machine: await lab.machine("service"),
      args: ["--policies", ...(options.serve?.args ?? [])],
      env: { ...nomad.env, NOMAD_TOKEN: nomad.token || undefined, ...options.serve?.env },
    }),
    ...[1, 2].map((number) => startEnforcingNode(number)),
  ]);
  const agentEnv = { ...serve.env, ALLOCWATCH_AGENT_TOKEN: options.serve?.env?.ALLOCWATCH_AGENT_TOKEN };
  const recheck = options.usualRecheck ? [] : ["--recheck", "500ms"];
  const agentOptions = { argv, args: ["--enforce", ...recheck], env: agentEnv };
  const agents: Allocwatch[] = await Promise.all(nodes.map((node) => startAgent(node, agentOptions)));

  async function startEnforcingNode(number: number) {
    const name = `node${number}`;
    const ranges = [
      { subnet: "10.20.0.0/16", rangeStart: `10.20.${200 + number}.2`, rangeEnd: `10.20.${200 + number}.254` },
      { subnet: "fd00:20::/64", rangeStart: `fd00:20::${200 + number}:2`, rangeEnd: `fd00:20::${200 + number}:ffff` },
    ];
    const node = await startNode(nomad, {
      name,
      ...(number === 1 && { machine: virtual, config: options.config ?? "" }),
      docker: options.docker ?? false,
      ...(options.gate?.includes(name) && { gate: argv }),
      cni: { ungated: [macvlan(...ranges)], ...options.cni },
    });
    await node.machine.run(["ip", "route", "add", "10.20.0.0/16", "dev", "eth0"]);
    if (options.docker) {
      const v4 = ["--subnet=10.20.0.0/16", `--ip-range=10.20.${100 + number}.0/24`];
      const v6 = ["--ipv6", "--subnet=fd00:20::/64", `--ip-range=fd00:20::${100 + number}:0/112`];
      await node.docker("network", "create", "--driver=macvlan", "--opt=parent=eth0", ...v4, ...v6, "lan");
    }
    return node;
  }

  /**
   * Runs a job of one allocation, on `bridge`, `cni/NAME` or `docker/NAME`. Something in its namespace answers on the
   * ports in `listen` and `ports`, over TCP and UDP.
   */
  async function run(id: string, node: Node, network: string, more: JobOptions & { listen?: number[] } = {}) {
    const { listen = [], ...jobOptions } = more;
    const [, dockerNetwork] = /^docker\/(.+)/.exec(network) ?? [];
    const tasks = [dockerTask({ network_mode: dockerNetwork, ports: Object.keys(more.ports ?? {}) })];
    const spec = job(id, { node: node.name, ...(dockerNetwork ? { tasks } : { network }), ...jobOptions });
    const [{ ID, AllocatedResources }] = await nomad.run(
      spec,
      node.machine === virtual ? VIRTUAL_TIMEOUT_MS : undefined,
    );
    const task = dockerNetwork && "main";
    const enter = await node.enter(ID, task);
    const ips = (await node.addresses(ID, task)).map(({ ip }) => ip);
    if (ips.some((ip) => ip.startsWith("10.20."))) {
      await node.machine.run([...enter, "ip", "route", "add", lab.hostAddress.replace(/\d+$/, "0/24"), "dev", "eth0"]);
    }
    const start = (...args: (string | number)[]) => node.machine.start([...enter, ...PACKETS, ...args.map(String)]);
    const ports = [...new Set([...listen, ...Object.values(more.ports ?? {})])];
    const listener: Process | null = ports.length > 0 ? await start("listen", ...ports) : null;
    await listener?.until(() => listener.stdout.includes("listening"));
    return {
      id: ID as string,
      spec,
      node,
      enter,
      ips,
      listener,
      /** Starts `packets.js` in its namespace. */
      start,
      /** Its first address, and this port. */
      at: (port: number): Target => ({ ip: ips[0] as string, port }),
      /** Its node's address, and the port that is mapped to this label. */
      mapped: (label: string): Target => ({
        ip: node.address,
        port: AllocatedResources.Shared.Ports.find(({ Label }: { Label: string }) => Label === label).Value,
      }),
      async stop() {
        await listener?.kill();
        await nomad.stop(spec);
      },
    };
  }

  /** Tries all targets at once. Each gives `open`, `dropped` or an error's code. With no `enter`, it is the node that tries. */
  async function probe(from: { node: Node; enter?: string[] }, targets: Target[], ms = PROBE_MS): Promise<string[]> {
    const inside = (command: string[]) => from.node.machine.run([...(from.enter ?? []), ...command]);
    const ported = targets.filter(({ protocol }) => protocol !== "icmp");
    const outcomes = inside([...PACKETS, "probe", String(ms), JSON.stringify(ported)]).then(JSON.parse);
    const ping = async (ip: string) =>
      inside([await program("busybox"), "ping", "-c1", "-W1", ip]).then(
        () => "open",
        () => "dropped",
      );
    return Promise.all(
      targets.map(async (target) =>
        target.protocol === "icmp" ? ping(target.ip) : (await outcomes)[ported.indexOf(target)],
      ),
    );
  }

  const variable = (name: string, namespace: string) => `/v1/var/allocwatch/policies/${name}?namespace=${namespace}`;
  return {
    nomad,
    serve,
    nodes,
    agents,
    /** The machine of `node1`, if it is a virtual one. */
    virtual,
    /** The built command line. */
    argv,
    run,
    probe,
    /** Writes a policy, given as YAML or as an object, through Nomad's own API. It does not wait. */
    putPolicy: (name: string, policy: string | object, namespace = "default") =>
      nomad.api.put(variable(name, namespace), {
        Items: { policy: typeof policy === "string" ? policy : JSON.stringify(policy) },
      }),
    deletePolicy: (name: string, namespace = "default") => nomad.api.delete(variable(name, namespace)),
  };
}
