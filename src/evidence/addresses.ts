import { compareIps, familyOf, inAnyCidr, inRange, workloadIp } from "../model/ip.ts";
import type { Address, Node, Scope } from "../model/record.ts";
import type { NetInterface } from "../protocol/agent-report.ts";
import { holds } from "./claims.ts";
import { type Evidence, hasNamespace, type ResolveSettings, type TaskSpec } from "./evidence.ts";
import { sightingOf } from "./sightings.ts";

type AddressSource = Address["sources"][number];
/** An address that a source reports without having looked at the kernel. */
interface ReportedAddress {
  ip: string;
  source: AddressSource;
  interface: string | null;
}

/** The range of libvirt's default network, which it makes on every node. */
const VIRT_DEFAULT = "192.168.122.";

/** The addresses that the evidence proves: the group's, then each task's. */
export function provenAddresses(evidence: Evidence, node: Node, rules: ResolveSettings): Address[] {
  const { spec, hostIps } = evidence.placement;
  const found = [allocAddresses(evidence), ...spec.tasks.map((task) => driverAddresses(evidence, task))].flat();
  const listed = new Set([node.address, ...hostIps]);
  const addresses = found.filter(({ ip }) => !listed.has(ip) && listed.add(ip));
  return addresses.map((address) => {
    const given = rules.scopes.find(({ cidr }) => inAnyCidr(address.ip, [cidr]))?.scope;
    const sharedWith = spec.tasks.filter((task) => joinedTask(evidence, task)?.name === address.task);
    // An operator who has named a range knows how it is routed.
    const masqueradedBeyond = given === undefined && address.scope === "cluster" && masqueradedRange(evidence, address);
    return {
      ...address,
      scope: given ?? address.scope,
      ...(sharedWith.length > 0 && { sharedWith: sharedWith.map(({ name }) => name) }),
      ...(masqueradedBeyond && { masqueradedBeyond }),
    };
  });
}

function masqueradedRange(evidence: Evidence, { ip, task }: Address): string | undefined {
  const interfaces = task === null ? evidence.sighting?.interfaces : sightingOf(evidence, task)?.interfaces;
  return interfaces?.find(({ addresses }) => addresses.includes(ip))?.masqueraded?.find((range) => inRange(ip, range));
}

/** The task whose network this one has joined, directly or through others. */
export function joinedTask(evidence: Evidence, task: TaskSpec): TaskSpec | undefined {
  const { tasks } = evidence.placement.spec;
  let current = task;
  // Tasks that join each other in a ring can never start, so the walk may end anywhere.
  for (const _ of tasks) {
    const joins = sightingOf(evidence, current.name)?.joins ?? current.joins;
    const next = tasks.find(({ name }) => name === joins);
    if (next === undefined) break;
    current = next;
  }
  return current === task ? undefined : current;
}

function allocAddresses({ placement, sighting }: Evidence): Address[] {
  if (!hasNamespace(placement.spec)) return [];
  const reports = placement.ips.map((ip): ReportedAddress => ({ ip, source: "nomad", interface: placement.interface }));
  return merge(sighting?.interfaces ?? null, reports, null, placement.spec.network === "bridge" ? "node" : "cluster");
}

function driverAddresses(evidence: Evidence, task: TaskSpec): Address[] {
  const addresses = reportedForTask(evidence, task);
  if (task.network !== "unknown") return addresses;
  return addresses.map((address) => (address.ip.startsWith(VIRT_DEFAULT) ? { ...address, scope: "node" } : address));
}

function reportedForTask(evidence: Evidence, { name, scope }: TaskSpec): Address[] {
  const reports = evidence.claims.flatMap((claim): ReportedAddress[] =>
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

/** What the agent saw in the kernel replaces the reports, which then only confirm it. */
function merge(
  kernel: readonly NetInterface[] | null,
  reports: ReportedAddress[],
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
      sources: [...sources].sort(),
      conflict: false,
    };
  };
  const addresses =
    kernel?.flatMap((link) => link.addresses.map((ip) => address(ip, link.name, link.scope))) ??
    reports.map((report) => address(report.ip, report.interface, null));
  const unreported = ({ ip }: Address): number => Number(!reports.some((report) => report.ip === ip));
  return addresses.sort((a, b) => a.family - b.family || unreported(a) - unreported(b) || compareIps(a.ip, b.ip));
}
