import { isDeepStrictEqual } from "node:util";
import type { AllocationEvent } from "./message.ts";
import { type Address, type Allocation, identity } from "./record.ts";
import { eventWeight } from "./weight.ts";

/** Small enough that one batch never holds up Redis or a consumer's event loop for long. */
const BATCH_EVENTS = 500;

/** The event that turns `before` into `after`, or null when they say the same. */
export function diff(before: Allocation | null, after: Allocation | null): AllocationEvent | null {
  const record = after ?? before;
  if (record === null || isDeepStrictEqual(before, after)) return null;
  return {
    type: before === null ? "added" : after === null ? "removed" : "changed",
    id: record.id,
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

/**
 * Cuts a large change into batches, never between events that touch the same address. Where more than a batch of them
 * do, the address is in conflict for nearly all, and only the one that gains it and the one that releases it must stay
 * together: the others grant nothing, before or after.
 */
export function split(events: AllocationEvent[], size = BATCH_EVENTS, weightOf = eventWeight): AllocationEvent[][] {
  if (events.length <= size && events.reduce((sum, event) => sum + weightOf(event), 0) <= size)
    return events.length === 0 ? [] : [events];
  const touching = new Map<string, AllocationEvent[]>();
  for (const event of events) {
    for (const key of touched(event)) {
      const others = touching.get(key);
      if (others === undefined) touching.set(key, [event]);
      else others.push(event);
    }
  }
  for (const [key, crowd] of touching) {
    if (crowd.length > size)
      touching.set(
        key,
        crowd.filter((event) => handsOver(event, key)),
      );
  }

  const batches: AllocationEvent[][] = [];
  const placed = new Set<AllocationEvent>();
  let batch: AllocationEvent[] = [];
  let weight = 0;
  for (const first of events) {
    if (placed.has(first)) continue;
    // A Set's iterator also visits what is added on the way, so this walks the whole connected group.
    const group = new Set([first]);
    for (const event of group) {
      placed.add(event);
      batch.push(event);
      weight += weightOf(event);
      for (const key of touched(event)) {
        const others = touching.get(key);
        if (!others?.includes(event)) continue;
        for (const other of others) group.add(other);
        touching.delete(key);
      }
    }
    if (weight >= size) {
      batches.push(batch);
      batch = [];
      weight = 0;
    }
  }
  return batch.length === 0 ? batches : [...batches, batch];
}

function handsOver({ before, after, gained, released }: AllocationEvent, key: string): boolean {
  return (
    (after !== null && gained.some((address) => identity(address, after) === key)) ||
    (before !== null && released.some((address) => identity(address, before) === key))
  );
}

function touched({ before, after }: AllocationEvent): string[] {
  return [before, after].flatMap((record) => record?.addresses.map((address) => identity(address, record)) ?? []);
}
