import type { NetInterface } from "../model/agent-report.ts";
import { compact, intern } from "../model/intern.ts";
import { type Cidr, compareIps, familyOf, inAnyCidr, workloadIp } from "../model/ip.ts";
import { type Address, type Allocation, compareText, type Node, type Scope, type Service } from "../model/record.ts";
import { holds } from "./claims.ts";
import { type Evidence, hasNamespace, runOf, type TaskSighting, type TaskSpec } from "./evidence.ts";
import { isCurrent } from "./sightings.ts";

export interface Rules {
  region: string;
  /** Ranges whose scope the operator has set, the narrowest first. */
  scopes: { cidr: Cidr; scope: Scope }[];
  consul: boolean;
}

type Source = Address["sources"][number];
/** An address that a source reports without having looked at the kernel. */
interface Report {
  ip: string;
  source: Source;
  interface: string | null;
}

/** The record that the evidence proves. Conflicts are between records, so they are marked afterwards. */
export function resolve(evidence: Evidence, node: Node, rules: Rules): Allocation {
  const { placement } = evidence;
  const { spec } = placement;
  const found = [allocAddresses(evidence), ...spec.tasks.map((task) => driverAddresses(evidence, task))].flat();
  const addresses = found
    .filter(({ ip }) => ip !== node.address && !placement.hostIps.includes(ip))
    .filter(({ ip }, position, all) => all.findIndex((other) => other.ip === ip) === position)
    .map((address) => {
      const override = rules.scopes.find(({ cidr }) => inAnyCidr(address.ip, [cidr]));
      return override === undefined ? address : { ...address, scope: override.scope };
    });
  return {
    id: placement.id,
    name: placement.name,
    region: rules.region,
    namespace: placement.namespace,
    job: placement.job,
    parentJob: spec.parentJob,
    group: placement.group,
    node,
    state: placement.state,
    network: spec.network,
    addressStatus: addressStatus(evidence, addresses, rules),
    addresses: compact(addresses),
    ports: placement.ports,
    services: compact(evidence.registrations.map(({ service }) => service).sort(compareServices)),
  };
}

function allocAddresses({ placement, sighting }: Evidence): Address[] {
  if (!hasNamespace(placement.spec)) return [];
  const reports = placement.ips.map((ip): Report => ({ ip, source: "nomad", interface: placement.interface }));
  return merge(sighting?.interfaces ?? null, reports, null, placement.spec.network === "bridge" ? "node" : "cluster");
}

function driverAddresses(evidence: Evidence, { name, scope }: TaskSpec): Address[] {
  const reports = evidence.claims.flatMap((claim): Report[] =>
    claim.task === name && holds(claim, evidence.placement)
      ? [{ ip: claim.ip, source: claim.provider, interface: null }]
      : [],
  );
  const seen = sightingOf(evidence, name);
  if (seen === undefined) return merge(null, reports, name, scope);
  const ip = workloadIp(seen.driverIp ?? "");
  const agreed = reports.filter((report) => seen.interfaces !== null || report.ip === ip);
  if (ip !== null) agreed.unshift({ ip, source: "agent", interface: null });
  return merge(seen.interfaces, agreed, name, scope);
}

function sightingOf({ sighting, placement }: Evidence, task: string): TaskSighting | undefined {
  return sighting?.tasks.find((seen) => seen.task === task && isCurrent(seen, placement));
}

/** What the agent saw in the kernel replaces the reports, which then only confirm it. */
function merge(
  kernel: readonly NetInterface[] | null,
  reports: Report[],
  task: string | null,
  scope: Scope,
): Address[] {
  const address = (ip: string, name: string | null, ownScope: Scope | null): Address => {
    const sources = new Set(reports.filter((report) => report.ip === ip).map(({ source }) => source));
    if (kernel !== null) sources.add("agent");
    return {
      ip,
      family: familyOf(ip),
      kind: task === null ? "alloc" : "driver",
      scope: ownScope ?? scope,
      task,
      interface: name,
      sources: intern([...sources].sort()),
      conflict: false,
    };
  };
  const addresses =
    kernel?.flatMap((link) => link.addresses.map((ip) => address(ip, link.name, link.scope))) ??
    reports.map((report) => address(report.ip, report.interface, null));
  const unreported = ({ ip }: Address): number => Number(!reports.some((report) => report.ip === ip));
  return addresses.sort((a, b) => a.family - b.family || unreported(a) - unreported(b) || compareIps(a.ip, b.ip));
}

function addressStatus(evidence: Evidence, addresses: Address[], rules: Rules): Allocation["addressStatus"] {
  const statuses = evidence.placement.spec.tasks.map((task) =>
    addresses.some((address) => address.task === task.name) ? "known" : taskStatus(evidence, task, rules),
  );
  if (hasNamespace(evidence.placement.spec)) {
    statuses.push(addresses.some(({ kind }) => kind === "alloc") ? "known" : emptyNamespaceStatus(evidence));
  }
  return (["pending", "unobserved", "known", "host"] as const).find((status) => statuses.includes(status)) ?? "known";
}

function emptyNamespaceStatus({ placement, sighting }: Evidence): Allocation["addressStatus"] {
  if (placement.spec.network === "none" || placement.state === "stopping") return "known";
  if (placement.state === "starting") return "pending";
  return sighting?.interfaces == null ? "unobserved" : "known";
}

/** Why a task has no address of its own; null when it has no bearing on the allocation's status. */
function taskStatus(evidence: Evidence, task: TaskSpec, rules: Rules): Allocation["addressStatus"] | null {
  const { placement, sighting, claims } = evidence;
  if (task.network === "shared") return "host";
  const seen = sightingOf(evidence, task.name);
  if (seen !== undefined) {
    if (task.network === "unknown") return "host";
    return seen.interfaces === null ? "unobserved" : "known";
  }
  const { phase } = runOf(placement, task.name);
  const stopping = placement.state === "stopping";
  if (phase !== "running") return phase === "dead" || stopping || task.poststop ? null : "pending";
  const registrationDue =
    !stopping &&
    !claims.some((claim) => claim.task === task.name) &&
    placement.spec.services.some(
      ({ task: owner, origin, provider }) =>
        owner === task.name && origin === "driver" && (provider === "nomad" || rules.consul),
    );
  return sighting?.watched || registrationDue ? "pending" : "unobserved";
}

function compareServices(a: Service, b: Service): number {
  return compareText(a.name, b.name) || compareText(JSON.stringify(a), JSON.stringify(b));
}
