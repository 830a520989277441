import { compact, intern, internPort, internService, internText } from "../model/intern.ts";
import type { Placement, Registration, Sighting } from "./evidence.ts";

export function internRegistration(registration: Registration): Registration {
  return { ...registration, key: internText(registration.key), service: internService(registration.service) };
}

/** The same placement, sharing with others whatever they have in common. */
export function internPlacement(placement: Placement): Placement {
  return {
    ...placement,
    name: internText(placement.name),
    namespace: internText(placement.namespace),
    job: internText(placement.job),
    group: internText(placement.group),
    nodeId: internText(placement.nodeId),
    nodeName: internText(placement.nodeName),
    evalId: internText(placement.evalId),
    ips: compact(placement.ips),
    hostIps: intern(placement.hostIps),
    ports: compact(placement.ports, internPort),
    runs: intern(placement.runs),
  };
}

/** On `bridge` every node has the same addresses. Elsewhere Nomad usually has them already. */
export function internInterfaces(interfaces: Sighting["interfaces"], { spec, ips }: Placement): Sighting["interfaces"] {
  if (interfaces === null) return null;
  if (spec.network === "bridge") return intern(interfaces);
  return compact(interfaces, (link) =>
    link.addresses.join() === ips.join() ? { ...link, addresses: ips as string[] } : link,
  );
}
