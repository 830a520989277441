import type { AllocationEvent } from "../model/message.ts";
import { type Address, type Allocation, identity } from "../model/record.ts";
import { eventWeight } from "../model/weight.ts";

/** Small enough that one batch never holds up Redis or a consumer's event loop for long. */
const BATCH_EVENTS = 500;

/**
 * Cuts a large change into batches, never between events that touch the same address. Where more than a batch of them
 * do, the address is in conflict for nearly all, and only the one that gains it and the one that releases it must stay
 * together: the others grant nothing, before or after.
 *
 * A whole cluster can change at once, so no more than one batch's events are held. `eventOf` is asked about an
 * allocation only until its batch has been given. An empty batch marks a place where the work may be interrupted.
 */
export function* batchesOf(
  ids: readonly string[],
  eventOf: (id: string) => AllocationEvent,
  size = BATCH_EVENTS,
  weightOf = eventWeight,
): Generator<AllocationEvent[]> {
  const few = ids.length <= size ? ids.map(eventOf) : null;
  if (few !== null && few.reduce((sum, event) => sum + weightOf(event), 0) <= size) return yield few;

  const touching = yield* whoTouches(ids, eventOf, size);
  /** Those that were pulled ahead of their turn. */
  const early = new Set<string>();
  let batch: AllocationEvent[] = [];
  let weight = 0;
  for (const first of ids) {
    if (early.delete(first)) continue;
    // A Set's iterator also visits what is added on the way, so this walks the whole connected group.
    const group = new Set([first]);
    for (const id of group) {
      const event = eventOf(id);
      if (id !== first) early.add(id);
      batch.push(event);
      weight += weightOf(event);
      for (const key of touching.size === 0 ? [] : touched(event)) {
        const others = touching.get(key);
        if (!others?.includes(id)) continue;
        for (const other of others) group.add(other);
        touching.delete(key);
      }
    }
    yield weight >= size ? batch : [];
    if (weight >= size) [batch, weight] = [[], 0];
  }
  yield batch;
}

/** For each address that several events touch, the allocations that must stay together. */
function* whoTouches(
  ids: readonly string[],
  eventOf: (id: string) => AllocationEvent,
  size: number,
): Generator<never[], Map<string, string[]>> {
  const firsts = new Map<string, string>();
  const touching = new Map<string, string[]>();
  for (const id of ids) {
    for (const key of touched(eventOf(id))) {
      const first = firsts.get(key);
      if (first === undefined) firsts.set(key, id);
      else if (touching.get(key)?.push(id) === undefined) touching.set(key, [first, id]);
    }
    yield [];
  }
  for (const [key, crowd] of touching) {
    if (crowd.length <= size) continue;
    const parties: string[] = [];
    for (const id of crowd) {
      if (handedOver(eventOf(id)).includes(key)) parties.push(id);
      yield [];
    }
    touching.set(key, parties);
  }
  return touching;
}

function handedOver({ before, after, gained, released }: AllocationEvent): string[] {
  return [...identities(gained, after), ...identities(released, before)];
}

/** An address that is granted before and after is nobody else's, so it ties no events together. */
function touched(event: AllocationEvent): Set<string> {
  const disputed = (record: Allocation | null): string[] =>
    identities(record?.addresses.filter(({ conflict }) => conflict) ?? [], record);
  return new Set([...handedOver(event), ...disputed(event.before), ...disputed(event.after)]);
}

function identities(addresses: readonly Address[], record: Allocation | null): string[] {
  return record === null ? [] : addresses.map((address) => identity(address, record));
}
