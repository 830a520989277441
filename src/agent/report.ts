import { inAnyCidr, parseCidr } from "../model/ip.ts";
import { compareText } from "../model/record.ts";
import type { AllocationNet, NetInterface, TaskNet } from "../protocol/agent-report.ts";
import {
  groupPaths,
  HOST_MODES,
  isSandbox,
  joinedContainer,
  ownNamespace,
  type ProbeFindings,
  startedUs,
  toInterfaces,
} from "./namespaces.ts";
import type { Container } from "./probes/docker-api.ts";
import { ownerOf } from "./probes/names.ts";
import type { StoredTask } from "./probes/state-file.ts";

/** Every allocation that has a namespace or a running task, in an order that depends on nothing else. */
export function describeAllocations(findings: ProbeFindings): AllocationNet[] {
  const tasks = new Map<string, { id: string; name: string; stored?: StoredTask; container?: Container }>();
  for (const stored of findings.tasks) {
    tasks.set(`${stored.allocationId} ${stored.name}`, { id: stored.allocationId, name: stored.name, stored });
  }
  // Oldest first: of two containers with one name, the later has replaced the other.
  for (const container of findings.containers.toSorted((a, b) => startedUs(a) - startedUs(b))) {
    const { allocationId: id, task: name } = ownerOf(container.name) ?? {};
    if (id && name) tasks.set(`${id} ${name}`, { ...tasks.get(`${id} ${name}`), id, name, container });
  }

  const sandboxed = new Set(
    findings.containers.flatMap(({ name, runtime }) => (isSandbox(runtime) ? ownerOf(name)?.allocationId : [])),
  );
  const allocations = new Map<string, AllocationNet>();
  for (const [id, path] of groupPaths(findings)) {
    const links = findings.links(path);
    if (links === null) continue;
    const duplicates = links.flatMap((link) => link.duplicates);
    const interfaces = toInterfaces(links);
    allocations.set(id, {
      id,
      ...(interfaces.length === 0 && sandboxed.has(id) ? { interfaces: null, sandboxed: true } : { interfaces }),
      ...(duplicates.length > 0 && { duplicates }),
      tasks: [],
    });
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

/** Names on each interface those of the ranges that it is in. That a node-scoped network masquerades goes without saying. */
export function withMasquerading(allocations: AllocationNet[], ranges: string[]): AllocationNet[] {
  const parsed = ranges.map((range) => ({ range, cidr: parseCidr(range) }));
  const mark = (links: NetInterface[] | null): NetInterface[] | null =>
    links?.map((link) => {
      const masqueraded = parsed.flatMap(({ range, cidr }) =>
        link.scope !== "node" && cidr !== null && link.addresses.some((ip) => inAnyCidr(ip, [cidr])) ? range : [],
      );
      return masqueraded.length === 0 ? link : { ...link, masqueraded };
    }) ?? null;
  return allocations.map((net) => ({
    ...net,
    interfaces: mark(net.interfaces),
    tasks: net.tasks.map((task) => ({ ...task, interfaces: mark(task.interfaces) })),
  }));
}

/** Either probe can be a run ahead of the other. Then the later run is told alone, with nothing of the earlier. */
function currentRun(
  stored: StoredTask | undefined,
  container: Container | undefined,
  findings: ProbeFindings,
): Omit<TaskNet, "name"> | null {
  const running = stored?.run.phase === "running" ? stored : undefined;
  if (container && running?.containerId === container.id) {
    const interfaces = containerInterfaces(container, findings);
    let { driverNetwork } = running;
    // The driver tells its address once, at the start. The container may have left that network since.
    const held = [...container.networks.flatMap(({ ips }) => ips), ...(interfaces ?? []).flatMap((i) => i.addresses)];
    if (driverNetwork?.ip && !held.includes(driverNetwork.ip)) driverNetwork = { ...driverNetwork, ip: null };
    return { startedAt: running.startedAt, driverNetwork, interfaces, ...sharing(container, findings.containers) };
  }
  if (container && startedUs(container) > (stored?.run.endedUs ?? 0)) {
    return {
      startedAt: container.startedAt,
      driverNetwork: null,
      interfaces: containerInterfaces(container, findings),
      ...sharing(container, findings.containers),
    };
  }
  return running ? { startedAt: running.startedAt, driverNetwork: running.driverNetwork, interfaces: null } : null;
}

function containerInterfaces(container: Container, findings: ProbeFindings): NetInterface[] | null {
  const path = ownNamespace(container);
  if (path === null) return addsNothing(container, findings.containers) ? [] : null;
  const links = findings.links(path);
  const interfaces = links && toInterfaces(links, container);
  // A sandbox takes the addresses out of the kernel, and still has them.
  return interfaces?.length === 0 && isSandbox(container.runtime) ? null : interfaces;
}

/** One that joins a stranger's namespace does have addresses, but they are the stranger's. */
function addsNothing(container: Container, containers: readonly Container[]): boolean {
  const { name, networkMode } = container;
  const joined = joinedContainer(container, containers);
  if (joined === null) return HOST_MODES.test(networkMode) || /^(none$|ns:)/.test(networkMode);
  return ownerOf(joined.name)?.allocationId === ownerOf(name)?.allocationId;
}

/** Whose network a container uses, if that is neither its own nor the group's. */
function sharing(container: Container, containers: readonly Container[]): Pick<TaskNet, "joins" | "onHost"> {
  if (container.networkMode === "host") return { onHost: true };
  const { allocationId, task } = ownerOf(joinedContainer(container, containers)?.name ?? "") ?? {};
  return task && allocationId === ownerOf(container.name)?.allocationId ? { joins: task } : {};
}
