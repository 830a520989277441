import { MAX_NAMED_CHECKS } from "../model/checks.ts";
import type { OverLimit } from "../model/over-limit.ts";
import { compareText, HEALTHS, type Health, type Service } from "../model/record.ts";
import { checkOutcomes, type Outcome } from "./checks.ts";
import type { Evidence, Placement, Registration, ResolveSettings, ServiceSpec } from "./evidence.ts";
import { declarations, unreadReason, unregistered } from "./services.ts";

// Consul's checks come with its registrations. Nomad's own come from the node: through its agent, or Nomad's API.

/** The record's services, and the health of all that the job declares, registered or not. */
export function serviceHealth(
  evidence: Evidence,
  rules: ResolveSettings,
  overLimit: OverLimit[],
): { services: Service[]; health: Health } {
  const { placement, registrations } = evidence;
  // A check or a main task that was left out could be failing.
  const isPartial = overLimit.includes("services") || overLimit.includes("tasks");
  const atBest: Health = placement.state === "running" && (isPartial || !mainTasksRun(placement)) ? "pending" : "none";
  if (registrations.length + placement.spec.services.length === 0) return { services: [], health: atBest };
  const outcomesOf = checkOutcomes(evidence);
  const services = Array.from(declarations(placement, registrations), ([registration, specs]) => {
    const { name, provider, address, port, tags } = registration.service;
    // A registration that the job does not declare is left over from an earlier version, whose checks are gone.
    const { health, failingChecks } =
      provider === "nomad"
        ? summed(specs.flatMap((spec) => outcomesOf(spec, name)))
        : { health: consulHealth(registration, specs), failingChecks: registration.checks?.failingNames ?? [] };
    const service = { name, provider, address, port, tags, health: worst([atBest, health]) };
    return failingChecks.length > 0 ? { ...service, failingChecks } : service;
  });
  const absent = unregistered(evidence).map((spec): Health => {
    const unseen = spec.checks === 0 ? "none" : "unobserved";
    const checked = spec.provider === "nomad" ? summed(outcomesOf(spec)).health : unseen;
    // Nomad removes the registrations and the checks of an allocation that it stops, so neither is still to come.
    if (placement.state === "stopping") return checked === "pending" ? unseen : checked;
    return unreadReason(spec, rules) === null ? worst([checked, "pending"]) : checked;
  });
  return {
    services: services.sort(compareServices),
    health: worst([atBest, ...services.map(({ health }) => health), ...absent]),
  };
}

/**
 * Nomad calls an allocation `running` while any task runs, be it only a prestart task or a sidecar. Here no main task
 * may be waiting to start or restart, and one must run: in a batch job the others may have finished.
 */
function mainTasksRun({ runs, spec }: Placement): boolean {
  const main = runs.filter(({ task }) =>
    spec.tasks.some(({ name, lifecycle, poststop }) => name === task && !lifecycle && !poststop),
  );
  if (main.length === 0) return true;
  return main.some(({ phase }) => phase === "running") && main.every(({ phase }) => phase !== "waiting");
}

function summed(outcomes: Outcome[]): { health: Health; failingChecks: string[] } {
  const names = outcomes.flatMap(({ status, name }) => (status === "failing" && name ? name : []));
  return {
    health: worst(outcomes.map(({ status }) => status)),
    failingChecks: [...new Set(names)].sort(compareText).slice(0, MAX_NAMED_CHECKS),
  };
}

function consulHealth({ checks }: Registration, specs: ServiceSpec[]): Health {
  if (checks === undefined) return specs.length > 0 && specs.every((spec) => spec.checks === 0) ? "none" : "unobserved";
  if (checks.failing) return "failing";
  // Nomad registers a service a moment before its checks.
  if (specs.length > 0 && specs.every((spec) => checks.count < (spec.checks ?? 0))) return "pending";
  return checks.count === 0 ? "none" : "passing";
}

function worst(healths: Health[]): Health {
  return HEALTHS.find((health) => healths.includes(health)) ?? "none";
}

function compareServices(a: Service, b: Service): number {
  return compareText(a.name, b.name) || compareText(JSON.stringify(a), JSON.stringify(b));
}
