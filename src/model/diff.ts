import { sameJson } from "../util/same-json.ts";
import type { AllocationEvent } from "./message.ts";
import { type Address, type Allocation, identity } from "./record.ts";

/** The event that turns `before` into `after`, or null when they say the same. */
export function diff(before: Allocation | null, after: Allocation | null): AllocationEvent | null {
  return sameJson(before, after) ? null : eventBetween(before, after);
}

/** For two records that are known to differ. */
export function eventBetween(before: Allocation | null, after: Allocation | null): AllocationEvent {
  return {
    type: before === null ? "added" : after === null ? "removed" : "changed",
    id: (after ?? before)?.id ?? "",
    before,
    after,
    gained: grantedOnlyBy(after, before),
    released: grantedOnlyBy(before, after),
  };
}

function grantedOnlyBy(record: Allocation | null, other: Allocation | null): Address[] {
  if (record === null) return [];
  const grantedByOther = (key: string): boolean =>
    other?.addresses.some((address) => !address.conflict && identity(address, other) === key) ?? false;
  return record.addresses.filter((address) => !address.conflict && !grantedByOther(identity(address, record)));
}

export function applyEvents(records: Map<string, Allocation>, events: readonly AllocationEvent[]): void {
  for (const { id, after } of events) {
    if (after === null) records.delete(id);
    else records.set(id, after);
  }
}
