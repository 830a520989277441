import { withRegistrations } from "../evidence/claims.ts";
import type { Evidence, Registration } from "../evidence/evidence.ts";
import type { Provider } from "../model/record.ts";
import { sameJson } from "../util/same-json.ts";
import type { Ledger } from "./ledger.ts";

/** Files all of one provider's registrations for an allocation, as just read. */
export function fileRegistrations(
  ledger: Ledger,
  id: string,
  provider: Provider,
  registrations: readonly Registration[],
): void {
  const evidence = ledger.get(id);
  if (evidence === undefined || (registrations.length === 0 && registeredIn(evidence, provider) === 0)) return;
  const filed = withRegistrations(evidence, provider, registrations);
  // A list repeats every allocation's, and those that are the same need not be packed again.
  if (!sameJson(filed, evidence)) ledger.set(filed);
}

export function registeredIn({ registrations }: Evidence, provider: Provider): number {
  return registrations.filter(({ service }) => service.provider === provider).length;
}

export function uses(evidence: Evidence, provider: Provider): boolean {
  const declared = evidence.placement.spec.services.some((service) => service.provider === provider);
  return declared || registeredIn(evidence, provider) > 0;
}
