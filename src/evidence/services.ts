import {
  type Evidence,
  type Placement,
  type Registration,
  type ResolveSettings,
  runOf,
  type ServiceSpec,
  type Tenancy,
} from "./evidence.ts";
import { couldBecome } from "./variables.ts";

// Which of a job's services made which registration, and which registrations are still to come.

/**
 * For each registration, the job's services that could have made it. Names and port labels may hold variables, so
 * several can. A service makes only one, so it is struck from the others' lists once it alone explains one.
 */
export function declarations(
  placement: Placement,
  registrations: readonly Registration[],
): Map<Registration, ServiceSpec[]> {
  const lists = registrations.map((registration) =>
    placement.spec.services.filter((service) => couldMake(service, placement.group, registration)),
  );
  const taken = new Set(lists.flatMap((list) => (list.length === 1 ? list : [])));
  return new Map(
    registrations.map((registration, position) => {
      const list = lists[position] ?? [];
      const free = list.filter((service) => !taken.has(service));
      return [registration, free.length > 0 ? free : list];
    }),
  );
}

/** A registration's key is `<task>-<service>-<port label>`, and the registration gives its service's name. */
function couldMake(spec: ServiceSpec, group: string, { key, service }: Registration): boolean {
  if (spec.provider !== service.provider) return false;
  const start = `${ownerName(spec, group)}-${service.name}-`;
  return (
    key.startsWith(start) &&
    couldBecome(spec.name, service.name) &&
    couldBecome(spec.portLabel, key.slice(start.length))
  );
}

/** How a registration's key starts. */
export function ownerName({ task }: ServiceSpec, group: string): string {
  return task ?? `group-${group}`;
}

/** The services that have no registration, other than those of tasks that have finished or whose turn has not come. */
export function unregistered({ placement, registrations }: Evidence): ServiceSpec[] {
  const missing = new Set(placement.spec.services);
  // Those that only one service explains go first, so that a vaguer one does not use that service up.
  for (const list of [...declarations(placement, registrations).values()].sort((a, b) => a.length - b.length)) {
    const made = list.find((service) => missing.has(service));
    // Services that are declared alike share one registration.
    for (const service of list)
      if (service.name === made?.name && service.portLabel === made.portLabel) missing.delete(service);
  }
  return [...missing].filter(({ task }) => {
    if (task === null) return true;
    const { phase } = runOf(placement, task);
    const poststop = placement.spec.tasks.some(({ name, poststop }) => name === task && poststop);
    return phase === "running" || (phase === "waiting" && !poststop);
  });
}

/** Why we do not expect to see this service's registration, or null if we do. */
export function unreadReason(
  { provider, tenancy = {} }: ServiceSpec,
  { consul, consulTenancy = {} }: Pick<ResolveSettings, "consul" | "consulTenancy">,
): string | null {
  if (provider === "nomad") return null;
  if (!consul) return "the job's services are in Consul, and CONSUL_HTTP_ADDR is not set";
  if (tenancy.cluster !== undefined)
    return `the job's services are in the Consul cluster ${tenancy.cluster}, which is not read`;
  const differs = (key: keyof Tenancy): boolean =>
    consulTenancy[key] !== "*" && (tenancy[key] ?? "default") !== (consulTenancy[key] ?? "default");
  // A job that names no partition gets that of its node's Consul agent, which may well be ours.
  if (tenancy.partition !== undefined && differs("partition")) {
    return `the job's services are in the Consul partition ${tenancy.partition}, which is not read: see CONSUL_PARTITION`;
  }
  if (!differs("ns")) return null;
  return `the job's services are in the Consul namespace ${tenancy.ns ?? "default"}, which is not read: see CONSUL_NAMESPACE`;
}
