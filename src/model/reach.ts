import type { Address, Allocation, Port } from "./record.ts";

// Where another machine reaches an allocation. Prometheus's targets, DNS and load balancers all follow these rules.

export interface Target {
  ip: string;
  port: number;
}

/** The addresses of a task's own network, or of the one that it has joined. The group's are not among them. */
export function taskAddresses({ addresses }: Allocation, task: string): Address[] {
  return addresses.filter((address) => address.task === task || address.sharedWith?.includes(task));
}

/** The allocation's own addresses that other machines can use, or else its node's. */
export function allocationIps(record: Allocation): string[] {
  const own = record.addresses.filter(isRoutable).map(({ ip }) => ip);
  return own.length > 0 || record.node.address === null ? own : [record.node.address];
}

/** The listening task's routable addresses with the port that it listens on, or else the host's with the mapped port. */
export function portTargets(record: Allocation, port: Port): Target[] {
  const own = listeningAddresses(record, port).filter(isRoutable);
  if (own.length > 0) return own.map(({ ip }) => ({ ip, port: port.port }));
  const ip = port.hostIp ?? record.node.address;
  return ip === null ? [] : [{ ip, port: port.hostPort }];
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
function isRoutable({ scope, conflict }: Address): boolean {
  return scope === "cluster" && !conflict;
}
