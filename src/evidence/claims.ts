import { isDeepStrictEqual } from "node:util";
import { workloadIp } from "../model/ip.ts";
import type { Provider } from "../model/record.ts";
import { type Claim, type Evidence, type Placement, type Registration, runOf, type ServiceSpec } from "./evidence.ts";
import { declarations, ownerName } from "./services.ts";
import { couldBecome } from "./variables.ts";

// When a service registration proves a driver's address, and for how long. A registration names neither its address
// mode nor the run that made it, so the first comes from the job and the second from when we saw it.

/** Takes in all of one provider's registrations for an allocation, as just read. */
export function withRegistrations(evidence: Evidence, provider: Provider, read: readonly Registration[]): Evidence {
  const { placement } = evidence;
  const registrations = [...evidence.registrations.filter(({ service }) => service.provider !== provider), ...read];
  let claims = evidence.claims.filter(
    (claim) => claim.provider !== provider || holds(claim, placement) || read.some(({ key }) => key === claim.key),
  );

  for (const [{ key, version, service }, specs] of declarations(placement, read)) {
    const task = specs.find(({ task }) => task !== null)?.task;
    if (task == null) continue;
    const advertised = fromDriver(specs) ? workloadIp(service.address ?? "") : null;
    const ip = advertised !== null && placement.hostIps.includes(advertised) ? null : advertised;
    const old = claims.find((claim) => claim.provider === provider && claim.key === key);
    if (old !== undefined && stands(old, version, ip, placement)) continue;

    const replaced = (claim: Claim): boolean =>
      ip !== null && claim.task === task && claim.ip !== ip && isCurrent(claim, placement);
    const { phase, endedUs } = runOf(placement, task);
    const early = phase === "running" && claims.some((claim) => replaced(claim) || (claim.early && claim.ip === ip));
    claims = claims
      .filter((claim) => claim !== old)
      .map((claim) => (replaced(claim) ? voided(claim, evidence.registrations) : claim))
      .concat({ provider, key, task, ip, version, endedUs, early, ...(isUndecided(specs) && { undecided: true }) });
  }
  return { ...evidence, registrations, claims };
}

/** Whether a claim still says all that its registration, as just read, would. */
function stands(claim: Claim, version: number, ip: string | null, placement: Placement): boolean {
  if (claim.version !== version) return isCurrent(claim, placement) && (ip ?? claim.ip) === claim.ip;
  return !(claim.undecided && ip !== null && claim.endedUs === runOf(placement, claim.task).endedUs);
}

/** Carries claims over to Nomad's newer word. Those of a run that has ended stay, to mark their version as used. */
export function claimsUnder(placement: Placement, old: Evidence): readonly Claim[] {
  const { claims, registrations } = old;
  if (claims.length === 0) return claims;
  const origins = (specs: ServiceSpec[]): unknown => specs.map(({ task, name, origin }) => [task, name, origin]);
  return claims.map((claim) => {
    const specs = declaring(placement, claim);
    const updated = !isDeepStrictEqual(origins(specs), origins(declaring(old.placement, claim)));
    // The job was updated in place, and we may have read what was typed into it while we still knew the old version.
    if (updated && (claim.undecided || !fromDriver(specs))) return voided(claim, registrations);
    const { endedUs } = runOf(placement, claim.task);
    return claim.early && claim.endedUs !== endedUs ? { ...claim, endedUs, early: false } : claim;
  });
}

/** Whether the claim's task has its address now. */
export function holds(claim: Claim, placement: Placement): claim is Claim & { ip: string } {
  return isCurrent(claim, placement) && runOf(placement, claim.task).phase === "running";
}

function isCurrent(claim: Claim, placement: Placement): boolean {
  return claim.ip !== null && claim.endedUs === runOf(placement, claim.task).endedUs;
}

function voided({ undecided: _, ...claim }: Claim, registrations: readonly Registration[]): Claim {
  const latest = registrations.find(({ key, service }) => key === claim.key && service.provider === claim.provider);
  return { ...claim, ip: null, early: false, version: latest?.version ?? claim.version };
}

/** The job's services that could have made the claim's registration, which may have gone since. */
function declaring({ spec, group }: Placement, { provider, key }: Claim): ServiceSpec[] {
  return spec.services.filter(
    (service) =>
      service.provider === provider &&
      couldBecome(`${ownerName(service, group)}-${service.name}-${service.portLabel}`, key),
  );
}

function isUndecided(specs: ServiceSpec[]): boolean {
  return !fromDriver(specs) && specs.some(({ origin }) => origin !== "other");
}

function fromDriver(specs: ServiceSpec[]): boolean {
  return specs.every(({ origin, task }) => origin !== "other" && task === specs[0]?.task);
}
