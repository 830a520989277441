import { compareText } from "../model/record.ts";
import { microseconds } from "../model/task-run.ts";
import type { NetInterface } from "../protocol/agent-report.ts";
import { MultiMap } from "../util/multimap.ts";
import type { Container } from "./probes/docker-api.ts";
import type { Link } from "./probes/iproute.ts";
import { NETNS_DIR, ownerOf } from "./probes/names.ts";
import type { StoredTask } from "./probes/state-file.ts";

// Which network namespace belongs to which allocation.

/** What the probes know. */
export interface ProbeFindings {
  tasks: readonly StoredTask[];
  containers: readonly Container[];
  /** The allocations whose namespace Nomad made itself. */
  groups: readonly string[];
  links: (path: string) => Link[] | null;
}

/** A network namespace of an allocation's own. */
export interface WorkloadNamespace {
  allocationId: string;
  /** Null for the group's. */
  task: string | null;
  path: string;
  /** Changes when another namespace takes its place. */
  inode: number;
  /** The container runtime of what runs in it. Of several, one that is not a plain one, such as gVisor's `runsc`. */
  runtime: string | null;
  /** The ID of the container that it was made for. A group's has none. */
  container?: string;
  interfaces: NetInterface[];
  /** The indexes of the node's ends of its veths. */
  hostLinks?: number[];
  /** The indexes of its links whose network exists only inside it. */
  innerLinks?: number[];
}

/** The modes in which a container's traffic bears the host's address. Under pasta, so does its interface. */
export const HOST_MODES = /^(host|slirp4netns|pasta)(:|$)/;
const PLAIN_RUNTIMES = /(^|[./])(runc|crun|oci|allocwatch)(\.|$)/;

/** Whether a container runtime brings a network stack of its own, whose packets pass no hook of the namespace. */
export function isSandbox(runtime: string | null | undefined): boolean {
  return /runsc|gvisor|kata|firecracker|krun|runv/i.test(runtime ?? "");
}

/** The path of a container's namespace, unless it shares another's. */
export function ownNamespace({ name, networkMode, sandbox }: Container): string | null {
  if (HOST_MODES.test(networkMode) || networkMode.startsWith("container:")) return null;
  if (!networkMode.startsWith("ns:")) return sandbox;
  return networkMode.endsWith(`/${ownerOf(name)?.allocationId}`) ? null : networkMode.slice("ns:".length);
}

/** The container whose namespace this one has joined. If it is not among those that run, only its name or ID is known. */
export function joinedContainer(
  { networkMode }: Container,
  containers: readonly Container[],
): { name: string; running?: Container } | null {
  const joined = /^container:(.+)$/.exec(networkMode)?.[1];
  if (joined === undefined) return null;
  const running = containers.find(({ id, name }) => id === joined || name === joined);
  return running === undefined ? { name: joined } : { name: running.name, running };
}

/** The path of each group's namespace, by allocation. */
export function groupPaths({ groups, containers }: Pick<ProbeFindings, "groups" | "containers">): Map<string, string> {
  const paths = new Map(groups.map((id) => [id, `${NETNS_DIR}/${id}`]));
  const newestFirst = containers.toSorted((a, b) => startedUs(b) - startedUs(a));
  for (const container of newestFirst.toReversed()) {
    const owner = ownerOf(container.name);
    const path = owner?.task === null ? ownNamespace(container) : null;
    if (owner && path !== null) paths.set(owner.allocationId, path);
  }
  // A pause container that stops takes its path with it, and one that restarts gets a new, empty namespace. The tasks stay in the old one, with its addresses,
  // and only their processes still lead there.
  for (const container of newestFirst) {
    const joined = joinedContainer(container, containers);
    const id = ownerOf(container.name)?.allocationId;
    if (joined === null || id === undefined) continue;
    if (joined.name !== `nomad_init_${id}`) continue;
    if (joined.running !== undefined && startedUs(joined.running) <= startedUs(container)) continue;
    if (container.processNamespace === null) paths.delete(id);
    else paths.set(id, container.processNamespace);
  }
  return paths;
}

/** The namespaces that exist now, with or without addresses, in an order that depends on nothing else. */
export function listNamespaces(findings: ProbeFindings, inodeOf: (path: string) => number | null): WorkloadNamespace[] {
  const { containers } = findings;
  const namespaces: WorkloadNamespace[] = [];
  const add = (
    allocationId: string,
    task: string | null,
    path: string,
    inside: Container[],
    owner?: Container,
  ): void => {
    const inode = inodeOf(path);
    if (inode === null) return;
    const runtimes = inside.flatMap(({ runtime }) => runtime ?? []);
    const runtime = runtimes.find((name) => !PLAIN_RUNTIMES.test(name)) ?? runtimes[0] ?? null;
    const links = findings.links(path) ?? [];
    const interfaces = toInterfaces(links, owner);
    const isOuter = ({ name }: Link): boolean => interfaces.some((each) => each.name === name);
    namespaces.push({
      allocationId,
      task,
      path,
      inode,
      runtime,
      ...(owner && { container: owner.id }),
      interfaces,
      hostLinks: links.filter(isOuter).flatMap(({ peerIndex }) => peerIndex ?? []),
      innerLinks: links.filter((link) => link.inner && !isOuter(link)).map(({ index }) => index),
    });
  };
  const byAllocation = new MultiMap<Container>();
  for (const container of containers) byAllocation.add(ownerOf(container.name)?.allocationId ?? "", container);
  for (const [id, path] of groupPaths(findings)) {
    const inside = [...byAllocation.get(id)].filter((each) => (ownNamespace(each) ?? path) === path);
    add(id, null, path, inside);
  }
  for (const container of containers) {
    const { allocationId, task } = ownerOf(container.name) ?? {};
    const path = ownNamespace(container);
    if (allocationId && task && path !== null) add(allocationId, task, path, [container], container);
  }
  return namespaces.sort((a, b) => compareText(a.path, b.path));
}

/** The interfaces that give the allocation an address. A container's runtime tells the scope of their networks. */
export function toInterfaces(links: readonly Link[], container?: Container): NetInterface[] {
  const networks = container?.networks ?? [];
  return links.flatMap(({ name, mac, inner, addresses }) => {
    const network =
      networks.find(({ ips }) => ips.some((ip) => addresses.includes(ip))) ??
      networks.find((candidate) => mac !== null && candidate.mac === mac);
    return addresses.length === 0 || (inner && network === undefined)
      ? []
      : { name, addresses, scope: network?.scope ?? null };
  });
}

export function startedUs(container: Container): number {
  return microseconds(container.startedAt);
}
