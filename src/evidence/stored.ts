import { compact, intern } from "../model/intern.ts";
import type { Evidence } from "./evidence.ts";
import { internPlacement } from "./intern.ts";

export function parseEvidence(json: string): Evidence {
  const { placement, registrations, claims, sighting } = JSON.parse(json) as Evidence;
  placement.spec = intern(placement.spec);
  return {
    placement: internPlacement(placement),
    registrations: compact(registrations),
    claims: compact(claims),
    sighting,
  };
}
