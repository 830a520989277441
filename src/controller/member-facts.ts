import { internText } from "../model/intern.ts";
import { isLoopback } from "../model/ip.ts";
import type { Allocation } from "../model/record.ts";
import { isMasqueraded } from "../model/senders.ts";
import { isLabel } from "../policy/ports.ts";
import { type DeclaredPort, writeEndpoints } from "../protocol/sets.ts";
import { type Facts, type Host, ipsOf, membersWithPort } from "./member.ts";

// The facts about an allocation in which its node has a say.

export const NO_CGROUP =
  "it is on its node's own network with no cgroup v2, so only its declared ports are governed: run the node with cgroup v2";

const CONNECT_PROXY = "connect-proxy-";
const LOOPBACK = ["127.0.0.1", "::1"];

export function factsOf(record: Allocation, host: Host): Facts {
  const onHost = record.addressStatus === "host" || tasksOnHost(record, host) !== undefined;
  const behindNode = onHost || record.addresses.some((address) => isMasqueraded(address) && !address.conflict);
  const own = record.addresses.filter(({ scope }) => scope === "cluster").map(({ ip }) => ip);
  const undisputed = ipsOf(record, "cluster");
  const endpointsAt = (addresses: string[]): string | null =>
    addresses.length === 0 && record.ports.length === 0 && !behindNode
      ? null
      : writeEndpoints({ node: host.tag, addresses, ports: declaredPorts(record, host) });
  const endpoints = endpointsAt(own);
  return {
    obstacle: internText(obstacleOf(record, host)),
    onHost,
    behindNode,
    endpoints,
    undisputedEndpoints: undisputed.length === own.length ? endpoints : endpointsAt(undisputed),
  };
}

function tasksOnHost({ id }: Allocation, { enforcer }: Host): { ports: number[] } | undefined {
  return enforcer?.hostNetwork?.allocations.find((each) => each.id === id);
}

function obstacleOf(record: Allocation, host: Host): string | null {
  const { id, node, addressStatus, addresses } = record;
  const { enforcer } = host;
  if (enforcer === null || enforcer.state === "off") return `node ${node.name} has no agent that enforces`;
  if (enforcer.allocations?.includes(id) === false) {
    return `it started after the agent of node ${node.name} had stopped reporting`;
  }
  const reported = enforcer.unenforced.find((each) => each.id === id)?.reason;
  if (reported !== undefined) return reported;
  if (addressStatus === "host" && !enforcer.hostNetwork?.cgroups && !tasksOnHost(record, host)) return NO_CGROUP;
  return addressStatus === "unobserved" && addresses.length === 0 ? "no source sees its network" : null;
}

/**
 * The ports at which an allocation is reached through its node. By default Nomad maps a port on all of a node's
 * addresses. That is not so where another allocation has the number, and a job can also name a number that it never
 * gets, because one of the node's own processes has it.
 */
export function declaredPorts(record: Allocation, host: Host): DeclaredPort[] {
  const { ports, node, addresses, addressStatus } = record;
  const isTranslated = addressStatus !== "host" && !addresses.some(({ scope }) => scope === "cluster");
  const { ownPorts = [], loopbackPorts = [], bridgeAddresses = [] } = host.enforcer?.hostNetwork ?? {};
  const undeclared = (tasksOnHost(record, host)?.ports ?? [])
    .filter((port) => !ports.some(({ hostPort }) => hostPort === port))
    .map((port) => ({ label: "", port, hostPort: port, hostIp: null }));
  return [...ports, ...undeclared].map(({ label, port, hostPort, hostIp }) => {
    const declared = hostIp ?? node.address;
    const isTaken = (ip: string): boolean =>
      membersWithPort(host, hostPort).some(({ record }) =>
        record.ports.some((its) => its.hostPort === hostPort && its.hostIp === ip),
      );
    const isNodes = ownPorts.includes(hostPort);
    const exceptIps = isNodes ? [...LOOPBACK, ...bridgeAddresses] : loopbackPorts.includes(hostPort) ? LOOPBACK : null;
    const others = isNodes ? [] : host.addresses.filter((ip) => ip !== declared && !isTaken(ip));
    const hostIps = declared !== null && (isTranslated || !isNodes) ? [declared, ...others] : others;
    const fronts = frontedPort(record, label);
    return {
      label: isLabel(label) ? label : "",
      port,
      ...(fronts !== undefined && { fronts }),
      hostPort,
      hostIps,
      ...(exceptIps && { exceptIps }),
    };
  });
}

/** Whether, at this one of the node's addresses, a declared port is left to one of the node's own processes. */
export function isLeftToNode({ exceptIps = [] }: DeclaredPort, ip: string): boolean {
  return exceptIps.some((each) => each === ip || (isLoopback(each) && isLoopback(ip)));
}

/** Consul Connect's traffic for a service arrives on its proxy's port. A service is registered with a host port or its own. */
export function frontedPort({ services, ports }: Allocation, label: string): number | undefined {
  if (!label.startsWith(CONNECT_PROXY)) return undefined;
  const registered = services.find(({ name }) => name === label.slice(CONNECT_PROXY.length))?.port ?? undefined;
  return ports.find(({ hostPort }) => hostPort === registered)?.port ?? registered;
}
