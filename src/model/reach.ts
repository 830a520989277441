import type { Address, Allocation, Port } from "./record.ts";

// Where another machine reaches an allocation. Prometheus's targets, DNS and load balancers all follow these rules.

/** Loopback and link-local addresses, in their canonical form. */
const LOCAL_ONLY = /^(127\.|169\.254\.|::1$|fe[89ab][\da-f]:)/;

export interface Target {
  ip: string;
  port: number;
}

/** The addresses of a task's own network, or of the one that it has joined. The group's are not among them. */
export function taskAddresses({ addresses }: Allocation, task: string): Address[] {
  return addresses.filter((address) => address.task === task || address.sharedWith?.includes(task));
}

/** The allocation's own addresses that other machines can use, or else its node's, if it is reached through those. */
export function allocationIps(record: Allocation): string[] {
  const own = record.addresses.filter(isRoutable).map(({ ip }) => ip);
  if (own.length > 0 || !isBehindNode(record)) return own;
  // The node's own address is where Nomad's API listens, which can be another network than that of the ports.
  const mapped = [...new Set(record.ports.flatMap(({ hostIp }) => hostIp ?? []))];
  if (mapped.length === 0) return record.node.address === null ? [] : [record.node.address];
  return mapped.filter((ip) => isSharedWithOthers(ip, record));
}

/** False when it has no network, or has or still awaits an address of its own that other machines would use. */
export function isBehindNode({ network, addressStatus, addresses }: Allocation): boolean {
  if (network === "none" || addresses.some(({ scope }) => scope === "cluster")) return false;
  return addressStatus !== "pending" || network === "bridge" || addresses.length > 0;
}

/** The listening task's routable addresses with the port that it listens on, or else the host's with the mapped port. */
export function portTargets(record: Allocation, port: Port): Target[] {
  const own = listeningAddresses(record, port).filter(isRoutable);
  if (own.length > 0) return own.map(({ ip }) => ({ ip, port: port.port }));
  const ip = port.hostIp ?? record.node.address;
  return ip === null || !isSharedWithOthers(ip, record) ? [] : [{ ip, port: port.hostPort }];
}

export function hostIpOf({ node }: Allocation, { hostIp }: Port): string | null {
  return hostIp ?? node.address;
}

export function hostPortKey(ip: string, port: number): string {
  return `${ip} ${port}`;
}

/**
 * Where a port answers on the node; null if it may not. Nomad reserves a port there on every network, but one that gives
 * addresses of its own, such as a macvlan, seldom maps it.
 */
export function hostTarget(record: Allocation, port: Port): Target | null {
  const own = listeningAddresses(record, port);
  const isMapped = own.length === 0 ? isBehindNode(record) : own.some(({ scope }) => scope === "node");
  const ip = hostIpOf(record, port);
  return ip !== null && (isMapped || record.network === "bridge") ? { ip, port: port.hostPort } : null;
}

/**
 * A `host_network` can be on loopback or link-local, where the address would lead a reader to itself or to nothing. The
 * exception is a node that goes by such an address, as under `nomad agent -dev`: its readers are on the same machine.
 */
function isSharedWithOthers(hostIp: string, { node }: Allocation): boolean {
  return !LOCAL_ONLY.test(hostIp) || LOCAL_ONLY.test(node.address ?? "");
}

function listeningAddresses(record: Allocation, { task }: Port): Address[] {
  const { addresses } = record;
  const ofGroup = addresses.filter(({ kind }) => kind === "alloc");
  if (task !== undefined) {
    const own = taskAddresses(record, task);
    return own.length > 0 ? own : ofGroup;
  }
  if (ofGroup.length > 0) return ofGroup;
  // The job does not say which task listens. With several networks to choose from, any choice would be a guess.
  return addresses.every((address) => address.task === addresses[0]?.task) ? addresses : [];
}

/** A node-scoped address means something else on every other node, and a conflicted one may be another's. */
export function isRoutable({ scope, conflict }: Address): boolean {
  return scope === "cluster" && !conflict;
}
