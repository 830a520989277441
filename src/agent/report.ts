import type { AllocationNet, NetInterface, TaskNet } from "../model/agent-report.ts";
import { compareText } from "../model/record.ts";
import { microseconds } from "../model/task-run.ts";
import type { Container } from "./docker-api.ts";
import type { Link } from "./iproute.ts";
import type { StoredTask } from "./state-file.ts";

const UUID = "[\\da-f]{8}(?:-[\\da-f]{4}){3}-[\\da-f]{12}";
export const ALLOCATION_ID = new RegExp(`^${UUID}$`);
const CONTAINER_NAME = new RegExp(`^(?:nomad_init_|(.+)-)(${UUID})$`);
/** The modes in which a container's traffic bears the host's address. Under pasta, so does its interface. */
const HOST_MODES = /^(host|slirp4netns|pasta)(:|$)/;

/** What the probes know. */
export interface Findings {
  tasks: readonly StoredTask[];
  containers: readonly Container[];
  /** The path of each namespace that Nomad made itself, by allocation id. */
  groups: ReadonlyMap<string, string>;
  links: (path: string) => Link[] | null;
}

/** Whose container this is. The task is null for the pause container, which holds the group's namespace. */
export function ownerOf(containerName: string): { allocationId: string; task: string | null } | null {
  const [, task = null, allocationId] = CONTAINER_NAME.exec(containerName) ?? [];
  return allocationId === undefined ? null : { allocationId, task };
}

/** The path of a container's namespace, unless it shares another's. */
export function ownNamespace({ name, networkMode, sandbox }: Container): string | null {
  if (HOST_MODES.test(networkMode) || networkMode.startsWith("container:")) return null;
  if (!networkMode.startsWith("ns:")) return sandbox;
  return networkMode.endsWith(`/${ownerOf(name)?.allocationId}`) ? null : networkMode.slice("ns:".length);
}

/** Every allocation that has a namespace or a running task, in an order that depends on nothing else. */
export function describeAllocations(findings: Findings): AllocationNet[] {
  const groups = new Map(findings.groups);
  const tasks = new Map<string, { id: string; name: string; stored?: StoredTask; container?: Container }>();
  for (const stored of findings.tasks) {
    tasks.set(`${stored.allocationId} ${stored.name}`, { id: stored.allocationId, name: stored.name, stored });
  }
  // Oldest first: of two containers with one name, the later has replaced the other.
  for (const container of findings.containers.toSorted((a, b) => startedUs(a) - startedUs(b))) {
    const owner = ownerOf(container.name);
    if (owner === null) continue;
    const { allocationId: id, task: name } = owner;
    const path = ownNamespace(container);
    if (name !== null) tasks.set(`${id} ${name}`, { ...tasks.get(`${id} ${name}`), id, name, container });
    else if (path !== null) groups.set(id, path);
  }

  const allocations = new Map<string, AllocationNet>();
  for (const [id, path] of groups) {
    const interfaces = findings.links(path)?.map(({ name, addresses }) => ({ name, addresses, scope: null }));
    if (interfaces) allocations.set(id, { id, interfaces, tasks: [] });
  }
  for (const { id, name, stored, container } of tasks.values()) {
    const task = currentRun(stored, container, findings);
    if (task === null) continue;
    const allocation = allocations.get(id) ?? { id, interfaces: null, tasks: [] };
    allocation.tasks.push({ name, ...task });
    allocations.set(id, allocation);
  }
  for (const allocation of allocations.values()) allocation.tasks.sort((a, b) => compareText(a.name, b.name));
  return [...allocations.values()].sort((a, b) => compareText(a.id, b.id));
}

/** Either probe can be a run ahead of the other. Then the later run is told alone, with nothing of the earlier. */
function currentRun(
  stored: StoredTask | undefined,
  container: Container | undefined,
  findings: Findings,
): Omit<TaskNet, "name"> | null {
  const running = stored?.run.phase === "running" ? stored : undefined;
  if (container && running?.containerId === container.id) {
    const interfaces = containerInterfaces(container, findings);
    let { driverNetwork } = running;
    // The driver tells its address once, at the start. The container may have left that network since.
    const held = [...container.networks.flatMap(({ ips }) => ips), ...(interfaces ?? []).flatMap((i) => i.addresses)];
    if (driverNetwork?.ip && !held.includes(driverNetwork.ip)) driverNetwork = { ...driverNetwork, ip: null };
    return { startedAt: running.startedAt, driverNetwork, interfaces };
  }
  if (container && startedUs(container) > (stored?.run.endedUs ?? 0)) {
    return {
      startedAt: container.startedAt,
      driverNetwork: null,
      interfaces: containerInterfaces(container, findings),
    };
  }
  return running ? { startedAt: running.startedAt, driverNetwork: running.driverNetwork, interfaces: null } : null;
}

function containerInterfaces(container: Container, findings: Findings): NetInterface[] | null {
  const path = ownNamespace(container);
  if (path === null) return addsNothing(container, findings.containers) ? [] : null;
  const { networks } = container;
  const describe = ({ name, mac, addresses }: Link): NetInterface => {
    const network =
      networks.find(({ ips }) => ips.some((ip) => addresses.includes(ip))) ??
      networks.find((candidate) => mac !== null && candidate.mac === mac);
    return { name, addresses, scope: network?.scope ?? null };
  };
  return findings.links(path)?.map(describe) ?? null;
}

/** One that joins a stranger's namespace does have addresses, but they are the stranger's to claim. */
function addsNothing({ name, networkMode }: Container, containers: readonly Container[]): boolean {
  const joined = /^container:(.+)$/.exec(networkMode)?.[1];
  if (joined === undefined) return HOST_MODES.test(networkMode) || /^(none$|ns:)/.test(networkMode);
  const other = containers.find((candidate) => candidate.id === joined)?.name ?? joined;
  return ownerOf(other)?.allocationId === ownerOf(name)?.allocationId;
}

function startedUs(container: Container): number {
  return microseconds(container.startedAt);
}
