import { isCut } from "../model/limits.ts";
import { OVER_LIMITS, type OverLimit } from "../model/over-limit.ts";
import { BYTES_PER_WEIGHT } from "../model/weight.ts";
import type { Evidence, GroupSpec } from "./evidence.ts";

/** The limits that an allocation's job is past. Each source has left out what did not fit. */
export function limitsPassed({ placement, registrations }: Evidence): OverLimit[] {
  const passed = [...(placement.spec.overLimit ?? []), ...registrations.flatMap(({ overLimit }) => overLimit ?? [])];
  if (isCut(placement.job) || isCut(placement.group)) passed.push("names");
  if (placement.portsLeftOut) passed.push("ports");
  return passed.length === 0 ? passed : OVER_LIMITS.filter((each) => passed.includes(each));
}

const specWeights = new WeakMap<GroupSpec, number>();

/** What the job's own text adds to the weight of an allocation's record, where the evidence is stored with it. */
export function specWeight(spec: GroupSpec): number {
  const weight = specWeights.get(spec) ?? Math.floor(JSON.stringify(spec).length / BYTES_PER_WEIGHT);
  specWeights.set(spec, weight);
  return weight;
}
