import { canonicalIp } from "./ip.ts";
import { allocationIps, isBehindNode, isRoutable, portTargets, taskAddresses } from "./reach.ts";
import type { Address, Allocation, Port, Service } from "./record.ts";

// Where DNS and load balancers send the traffic for a port or a service. Nowhere is better than the wrong place.

export interface Destination {
  /** Empty if it cannot be reached. */
  ips: string[];
  /** Null for a service that registered no port. */
  port: number | null;
  /** The label of the port, where the job declares it. */
  label: string | null;
}

export function portDestination(record: Allocation, port: Port): Destination {
  const targets = portTargets(record, port).filter(
    ({ ip }) => record.addresses.some((address) => address.ip === ip) || isMapped(record, port),
  );
  return { ips: targets.map(({ ip }) => ip), port: targets[0]?.port ?? null, label: port.label };
}

/** Whether the node passes the port on. It may do so for one task while another has a cluster-scoped address. */
function isMapped(record: Allocation, { task }: Port): boolean {
  if (task === undefined) return isBehindNode(record);
  const ofGroup = record.addresses.filter(({ kind }) => kind === "alloc");
  return isBehindNode({ ...record, addresses: [...ofGroup, ...taskAddresses(record, task)] });
}

/**
 * A registration's own address is only a hint. By default Nomad registers the node's address even on a CNI network,
 * where nothing listens on it; a bridge address is of no use from another node; and a job can type any address at all.
 */
export function serviceDestination(record: Allocation, service: Service): Destination {
  const ip = canonicalIp(service.address ?? "");
  const own = record.addresses.find((address) => address.ip === ip);
  const declared = own === undefined ? portOnNode(record, service, ip) : portAt(record, service, own);

  if (own?.scope === "cluster") {
    const ips = record.addresses.filter((each) => each.task === own.task && isRoutable(each)).map((each) => each.ip);
    return { ips, port: service.port, label: declared?.label ?? null };
  }
  if (declared !== undefined) return portDestination(record, declared);
  // The port is a bare number, which the node does not pass on to a network behind it.
  const hidden = service.port !== null && record.addressStatus !== "host" && isBehindNode(record);
  return { ips: hidden ? [] : allocationIps(record), port: service.port, label: null };
}

/** The declared port that a registration means, when it gives one of the workload's own addresses. */
function portAt({ ports }: Allocation, service: Service, { task }: Address): Port | undefined {
  const inner = ports.filter(({ port }) => port === service.port);
  return inner.find((port) => port.task === task) ?? inner.find((port) => task === null || port.task === undefined);
}

/** The same, when it gives any other address. Two host networks can map the same number. */
function portOnNode({ ports }: Allocation, service: Service, ip: string | null): Port | undefined {
  const mapped = ports.filter(({ hostPort }) => hostPort === service.port);
  return mapped.find(({ hostIp }) => hostIp === ip) ?? mapped[0] ?? ports.find(({ port }) => port === service.port);
}
