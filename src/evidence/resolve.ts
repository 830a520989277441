import { NO_META } from "../model/intern.ts";
import { type Address, type Allocation, isReady, type Node } from "../model/record.ts";
import { joinedTask, provenAddresses } from "./addresses.ts";
import { type Evidence, hasNamespace, type ResolveSettings, runOf, type TaskSpec } from "./evidence.ts";
import { serviceHealth } from "./health.ts";
import { limitsPassed } from "./limits.ts";
import { unreadReason, unregistered } from "./services.ts";
import { sightingOf } from "./sightings.ts";

/** The record that the evidence proves. Conflicts are between records, so they are marked afterwards. */
export function resolve(evidence: Evidence, node: Node, rules: ResolveSettings): Allocation {
  const { placement } = evidence;
  const { spec } = placement;
  const addresses = provenAddresses(evidence, node, rules);
  const status = addressStatus(evidence, addresses, rules);
  const overLimit = limitsPassed(evidence);
  const { services, health } = serviceHealth(evidence, rules, overLimit);
  const reason =
    (status === "unobserved" || health === "unobserved") &&
    unregistered(evidence)
      .map((service) => unreadReason(service, rules))
      .find(Boolean);
  return {
    id: placement.id,
    name: placement.name,
    region: rules.region,
    namespace: placement.namespace,
    job: placement.job,
    parentJob: spec.parentJob,
    jobVersion: spec.jobVersion,
    group: placement.group,
    meta: spec.meta ?? NO_META,
    canary: placement.canary ?? false,
    node,
    state: placement.state,
    health,
    ready: isReady(placement.state, health),
    network: spec.network,
    addressStatus: status,
    addresses,
    ports: placement.ports,
    services,
    ...(overLimit.length > 0 && { overLimit }),
    ...(reason && { unobservedReason: reason }),
    ...(status === "unobserved" && isOnNodeNetworks(evidence, rules) && { unobservedScope: "node" }),
  };
}

/** Whether each of its networks repeats on every node. With `--cluster-scoped`, only the address could tell. */
function isOnNodeNetworks({ placement: { spec } }: Evidence, rules: ResolveSettings): boolean {
  if (rules.scopes.some(({ scope }) => scope === "cluster")) return false;
  const ownNetworks = spec.tasks.filter(({ network }) => network === "own" || network === "unknown");
  return (!hasNamespace(spec) || spec.network === "bridge") && ownNetworks.every(({ scope }) => scope === "node");
}

function addressStatus(evidence: Evidence, addresses: Address[], rules: ResolveSettings): Allocation["addressStatus"] {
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
function taskStatus(evidence: Evidence, task: TaskSpec, rules: ResolveSettings): Allocation["addressStatus"] | null {
  const { placement, sighting, claims } = evidence;
  if (task.network === "shared") return "host";
  if (task.network === "none") return "known";
  if (joinedTask(evidence, task) !== undefined) return null;
  const seen = sightingOf(evidence, task.name);
  if (seen !== undefined) {
    if (task.network === "unknown") return "host";
    if (seen.interfaces === null) return "unobserved";
    return seen.onHost ? "host" : "known";
  }
  const { phase } = runOf(placement, task.name);
  const stopping = placement.state === "stopping";
  if (phase !== "running") return phase === "dead" || stopping || task.poststop ? null : "pending";
  const registrationDue =
    !stopping &&
    !claims.some((claim) => claim.task === task.name) &&
    placement.spec.services.some(
      (service) => service.task === task.name && service.origin === "driver" && unreadReason(service, rules) === null,
    );
  return sighting?.watched || registrationDue ? "pending" : "unobserved";
}
