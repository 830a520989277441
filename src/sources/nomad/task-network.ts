import { z } from "zod";
import type { TaskSpec } from "../../evidence/evidence.ts";
import { couldBecome, couldStartWith } from "../../evidence/variables.ts";
import { nameSchema } from "./allocation.ts";

// What a task's driver and config say about its network.

/** A driver's config is free-form. A field of another type belongs to another driver, and says nothing. */
const labels = z.array(nameSchema).catch([]);
const bridgeSchema = z.object({ name: z.string().catch(""), ports: labels });

export const configSchema = z.object({
  network_mode: z.string().catch(""),
  ports: labels,
  port_map: z.preprocess((blocks) => [blocks].flat(), z.array(z.record(z.string(), z.unknown()))).catch([]),
  /** Of the virt driver. HCL's blocks come as lists. */
  network_interface: z.array(z.object({ bridge: z.array(bridgeSchema).catch([]) })).catch([]),
});

type Config = z.infer<typeof configSchema>;
type TaskNetwork = Pick<TaskSpec, "network" | "scope" | "joins">;

const DRIVERS_WITHOUT_NETWORK = new Set(["exec", "exec2", "java", "raw_exec"]);
/** Container networks that every node makes for itself, with the same range. */
const DEFAULT_NETWORKS = ["", "default", "bridge", "podman", "nat", "slirp4netns", "pasta"];
/** The same, with options after the colon. */
const DEFAULT_PREFIXES = ["bridge:", "slirp4netns:", "pasta:"];
/** The bridge of libvirt's default network. */
const VIRT_BRIDGE = "virbr0";
/** Docker names a task's container, and Podman names it or the task, like this. */
const SIBLING = /^(?:container:(.+)-\$\{NOMAD_ALLOC_ID\}|task:(.+))$/;
const PAUSE_CONTAINER = /^container:nomad_init_\$\{NOMAD_ALLOC_ID\}$/;

/** `inNamespace`: the group has a network namespace. `tasks` are the names of the group's tasks. */
export function taskNetwork(driver: string, config: Config, inNamespace: boolean, tasks: string[]): TaskNetwork {
  if (driver !== "docker" && driver !== "podman") {
    const shared = inNamespace || DRIVERS_WITHOUT_NETWORK.has(driver);
    const onEveryNode = bridges(config).some(({ name }) => couldBecome(name, VIRT_BRIDGE));
    return { network: shared ? "shared" : "unknown", scope: onEveryNode ? "node" : "cluster" };
  }
  // Podman puts a task in the group's namespace whatever its mode. Docker does only when no mode is given.
  const mode = driver === "podman" && inNamespace ? "" : config.network_mode;
  // A mode that may turn out to be a default network gets the narrower scope: the wider one would open other nodes.
  const mayRepeat =
    DEFAULT_NETWORKS.some((name) => couldBecome(mode, name)) ||
    DEFAULT_PREFIXES.some((prefix) => couldStartWith(mode, prefix));
  const scope = mayRepeat ? "node" : "cluster";
  if (mode === "host" || (mode === "" && inNamespace) || PAUSE_CONTAINER.test(mode))
    return { network: "shared", scope };
  if (mode === "none") return { network: "none", scope };
  const [, container, task] = SIBLING.exec(mode) ?? [];
  const joins = container ?? task;
  if (joins !== undefined && tasks.includes(joins)) return { network: "joined", joins, scope };
  return { network: "own", scope };
}

/** The labels of the ports that the config hands to the task. */
export function configuredPorts(config: Config): string[] {
  return [...config.ports, ...bridges(config).flatMap(({ ports }) => ports)];
}

/** The container's port for each label of the older `port_map`. One that the node fills in is left out. */
export function portMap({ port_map }: Config): Record<string, number> {
  const ports = port_map.flatMap((block) => Object.entries(block).map(([label, to]) => [label, Number(to)] as const));
  return Object.fromEntries(ports.filter(([, port]) => Number.isInteger(port) && port > 0 && port < 65_536));
}

function bridges({ network_interface }: Config): z.infer<typeof bridgeSchema>[] {
  return network_interface.flatMap(({ bridge }) => bridge);
}
