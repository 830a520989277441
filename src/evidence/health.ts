import { MAX_NAMED_CHECKS } from "../model/checks.ts";
import { compact } from "../model/intern.ts";
import { compareText, HEALTHS, type Health, type Service } from "../model/record.ts";
import type { Evidence, Registration, ResolveSettings, ServiceSpec, Sighting } from "./evidence.ts";
import { declarations, unreadReason, unregistered } from "./services.ts";
import { couldBecome } from "./variables.ts";

// Consul's checks come with its registrations. Nomad's own stay on the node, where only the agent sees them.

type Results = NonNullable<Sighting["checks"]>;

const NO_SERVICES = { services: compact<Service>([]), health: "none" } as const;

/** The record's services, and the health of all that the job declares, registered or not. */
export function serviceHealth(evidence: Evidence, rules: ResolveSettings): { services: Service[]; health: Health } {
  if (evidence.registrations.length + evidence.placement.spec.services.length === 0) return NO_SERVICES;
  const services = Array.from(declarations(evidence.placement, evidence.registrations), ([registration, specs]) => {
    const { name, provider, address, port, tags } = registration.service;
    const health = registeredHealth(evidence, registration, specs);
    const failingChecks = health === "failing" ? failingNames(evidence, registration, specs) : [];
    return { name, provider, address, port, tags, health, ...(failingChecks.length > 0 && { failingChecks }) };
  });
  const absent = unregistered(evidence).map((spec) => unregisteredHealth(evidence, spec, rules));
  return {
    services: compact(services.sort(compareServices)),
    health: worst([...services.map(({ health }) => health), ...absent]),
  };
}

function registeredHealth(evidence: Evidence, { service, checks }: Registration, specs: ServiceSpec[]): Health {
  if (service.provider === "nomad") {
    // A registration that the job does not declare is left over from an earlier version, whose checks are gone.
    return worst(specs.map((spec) => nomadHealth(evidence, spec, service.name)));
  }
  if (checks === undefined) return specs.length > 0 && specs.every((spec) => spec.checks === 0) ? "none" : "unobserved";
  if (checks.failing) return "failing";
  // Nomad registers a service a moment before its checks.
  if (specs.length > 0 && specs.every((spec) => checks.count < (spec.checks ?? 0))) return "pending";
  return checks.count === 0 ? "none" : "passing";
}

function failingNames({ sighting, placement }: Evidence, registration: Registration, specs: ServiceSpec[]): string[] {
  const { service, checks } = registration;
  if (service.provider === "consul") return checks?.failingNames ?? [];
  const results = specs.flatMap((spec) =>
    resultsOf(spec, service.name, sighting?.checks ?? [], placement.spec.services),
  );
  const names = results.flatMap(({ status, name }) => (status === "failing" && name ? name : []));
  return [...new Set(names)].sort(compareText).slice(0, MAX_NAMED_CHECKS);
}

function unregisteredHealth(evidence: Evidence, spec: ServiceSpec, rules: ResolveSettings): Health {
  const unseen = spec.checks === 0 ? "none" : "unobserved";
  const checked = spec.provider === "nomad" ? nomadHealth(evidence, spec) : unseen;
  // Nomad removes the registrations and the checks of an allocation that it stops, so neither is still to come.
  if (evidence.placement.state === "stopping") return checked === "pending" ? unseen : checked;
  return unreadReason(spec, rules) === null ? worst([checked, "pending"]) : checked;
}

/** `name` is the one that it was registered under. */
function nomadHealth({ sighting, placement }: Evidence, spec: ServiceSpec, name?: string): Health {
  if (spec.checks === 0) return "none";
  if (spec.checks === undefined || sighting?.checks === undefined) return "unobserved";
  const statuses = resultsOf(spec, name, sighting.checks, placement.spec.services).map(({ status }) => status);
  if (sighting.checks.some(({ service }) => service === null)) return worst([...statuses, "unobserved"]);
  // Checks that are declared alike share one result, so their number says nothing. Nomad stores each as pending first.
  return statuses.length === 0 ? "pending" : worst(statuses);
}

/**
 * A result names its service's task and name. A group's service may name a task too. And the node fills in the group's
 * variables in that name, but not a task's.
 */
function resultsOf(spec: ServiceSpec, name: string | undefined, results: Results, all: ServiceSpec[]): Results {
  const ofTask = results.filter(({ task }) => spec.task === null || task === spec.task);
  const notOthers = ofTask.filter(({ task, service }) => {
    const named = all.filter((other) => other.name === service && other.checks !== 0);
    const owner = named.find((other) => other.task === task) ?? named.find((other) => other.task === null);
    return owner === undefined || (owner.task === spec.task && owner.name === spec.name);
  });
  const exact = notOthers.filter(({ service }) => service === name || service === spec.name);
  return exact.length > 0
    ? exact
    : notOthers.filter(({ service }) => service !== null && couldBecome(spec.name, service));
}

function worst(healths: Health[]): Health {
  return HEALTHS.find((health) => healths.includes(health)) ?? "none";
}

function compareServices(a: Service, b: Service): number {
  return compareText(a.name, b.name) || compareText(JSON.stringify(a), JSON.stringify(b));
}
