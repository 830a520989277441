import type { AllocationEvent } from "./message.ts";
import type { Allocation } from "./record.ts";

// Batches, pages and the log are bounded by a number of records or events. One that a job has made large counts as
// several, so that a bound on their number is also one on memory.

/** An ordinary record is well below this, and weighs 1. */
export const BYTES_PER_WEIGHT = 4_096;

export function recordWeight({ meta, ports, services }: Allocation): number {
  let bytes = 0;
  for (const key in meta) bytes += key.length + (meta[key]?.length ?? 0) + 6;
  for (const { label, task = "" } of ports) bytes += label.length + task.length + 80;
  for (const { name, address, tags } of services) {
    bytes += name.length + (address?.length ?? 0) + 100;
    for (const tag of tags) bytes += tag.length + 3;
  }
  return 1 + Math.floor(bytes / BYTES_PER_WEIGHT);
}

export function eventWeight({ before, after }: AllocationEvent): number {
  return Math.max(before ? recordWeight(before) : 1, after ? recordWeight(after) : 1);
}

export function eventsWeight(events: readonly AllocationEvent[]): number {
  return events.reduce((sum, event) => sum + eventWeight(event), 0);
}

/** Cuts a list into pages that each weigh about `most`. */
export function* pagesOf<T>(items: readonly T[], most: number, weightOf: (item: T) => number): Generator<T[]> {
  for (let start = 0, end = 0; start < items.length; start = end) {
    for (let weight = 0; end < items.length && weight < most; end++) weight += weightOf(items[end] as T);
    yield items.slice(start, end);
  }
}
