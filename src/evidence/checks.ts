import type { CheckResult, CheckSpec, Evidence, ServiceSpec } from "./evidence.ts";
import { couldBecome } from "./variables.ts";

// Which result of Nomad's own checks is whose. A result names a task, a service and a check, but Nomad runs the checks
// that are declared alike as one, under the first service's name. And a result keeps that name if the service is renamed.

/** A name that ends in this was too long to keep, and so could be any. */
const CUT = "…";

export function agentSeesChecks({ sighting }: Evidence): boolean {
  return sighting?.watched === true && sighting.checks !== undefined;
}

/** Takes in what Nomad's API says of an allocation's checks. An undefined field would differ from the stored copy. */
export function withResults(evidence: Evidence, checks: Evidence["checks"]): Evidence {
  const { placement, registrations, claims, sighting } = evidence;
  if (checks === evidence.checks) return evidence;
  return checks === undefined
    ? { placement, registrations, claims, sighting }
    : { placement, registrations, claims, sighting, checks };
}

export type Outcome = Pick<CheckResult, "status" | "name">;

const UNOBSERVED: Outcome = { status: "unobserved" };
const PENDING: Outcome = { status: "pending" };

/** Gives the outcomes that count for one of Nomad's services. `registeredAs` is its name with the variables filled in. */
export function checkOutcomes(evidence: Evidence): (service: ServiceSpec, registeredAs?: string) => Outcome[] {
  const reported = evidence.sighting?.checks;
  const results = agentSeesChecks(evidence) ? reported : (evidence.checks ?? reported);
  if (results === undefined) return ({ checks }) => (checks === 0 ? [] : [UNOBSERVED]);

  const declared = declaredChecks(evidence.placement.spec.services);
  const byId = new Map<number, CheckResult[]>();
  const ownerless: CheckResult[] = [];
  for (const result of results) {
    const ids = new Set(ownersOf(result, declared).map(({ check }) => check.id));
    if (ids.size === 0 && result.name !== undefined) ownerless.push(result);
    for (const id of ids) byId.set(id, (byId.get(id) ?? []).concat(result));
  }
  const undecoded = results.some(({ service }) => service === null);

  return (service, registeredAs) => {
    if (service.checks === undefined) return [UNOBSERVED];
    return declared.flatMap(({ service: owner, check }): Outcome[] => {
      if (owner !== service) return [];
      const all = byId.get(check.id) ?? ownerless.filter((result) => couldBeOf(result, check));
      // Two services whose names are variables can each be the owner of the other's results.
      const named = all.filter((result) => result.service === registeredAs);
      const own = named.length > 0 ? named : all;
      return undecoded ? [...own, UNOBSERVED] : own.length > 0 ? own : [PENDING];
    });
  };
}

interface DeclaredCheck {
  service: ServiceSpec;
  check: CheckSpec;
}

function declaredChecks(services: ServiceSpec[]): DeclaredCheck[] {
  return services.flatMap((service, id) => {
    if (service.provider !== "nomad" || !service.checks) return [];
    // A spec that an earlier release stored has only their number, until its job has been read again.
    return (service.nomadChecks ?? [{ id, name: CUT, task: service.task }]).map((check) => ({ service, check }));
  });
}

/** The node fills in the group's variables in a result's service, but not a task's. */
function ownersOf(result: CheckResult, declared: DeclaredCheck[]): DeclaredCheck[] {
  const { service: name } = result;
  if (name === null) return [];
  const possible = declared.filter(({ service, check }) => couldBeOf(result, check) && couldBecome(service.name, name));
  const exact = possible.filter(({ service }) => service.name === name);
  return exact.length > 0 ? exact : possible;
}

/** An agent of an earlier release gives no name. */
function couldBeOf({ task, name = CUT }: CheckResult, check: CheckSpec): boolean {
  return task === check.task && (name.endsWith(CUT) || check.name.endsWith(CUT) || couldBecome(check.name, name));
}
