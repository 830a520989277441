import type { Allocation, Port, Service } from "./record.ts";

// Most of an allocation repeats in others: its job, its node, its empty lists. Keeping one copy of each, and no array
// with room to grow, halves the memory of a large cluster. Nothing here changes a value, and none is changed in place.
// What is kept for each allocation is never built as `{ ...old, newField }`: V8 gives each such object a layout of its own.

/** One empty list for all: most allocations have several, and there can be a million allocations. */
export const NONE: readonly never[] = Object.freeze([]);
export const NO_META: Allocation["meta"] = Object.freeze({});

/** Forgetting costs only a second copy of what is still in use, so the pool is simply emptied when it is full. */
const MAX_POOLED = 50_000;
/** Of the keys. A job can make each value large, and the pool would keep it long after the job has gone. */
const MAX_POOLED_CHARACTERS = 8 * 2 ** 20;

class Pool {
  readonly #values = new Map<string, unknown>();
  #characters = 0;

  share<T>(key: string, value: T): T {
    const known = this.#values.get(key);
    if (known !== undefined) return known as T;
    if (this.#values.size >= MAX_POOLED || this.#characters >= MAX_POOLED_CHARACTERS) {
      this.#values.clear();
      this.#characters = 0;
    }
    this.#values.set(key, value);
    this.#characters += key.length;
    return value;
  }
}

const texts = new Pool();
const objects = new Pool();

/** The one copy of this text. */
export function internText<T extends string | null>(value: T): T {
  return typeof value === "string" ? texts.share(value, value) : value;
}

/** The one copy of this value. */
export function intern<T extends object>(value: T): T {
  return objects.share(JSON.stringify(value), value);
}

/** The list in an array of just its size. `map` makes those; `filter`, `push` and spreading leave room for 16 more. */
export function compact<T>(list: readonly T[], each: (item: T) => T = (item) => item): T[] {
  return list.length === 0 ? (NONE as unknown as T[]) : list.map(each);
}

export function internPort(port: Port): Port {
  return { ...port, label: internText(port.label), hostIp: internText(port.hostIp) };
}

export function internService<T extends Omit<Service, "health">>(service: T): T {
  const { name, address, tags } = service;
  return { ...service, name: internText(name), address: internText(address), tags: intern(tags) };
}

/** For a record that has come as JSON. The writer's own share their parts with its evidence already. */
export function internRecord(record: Allocation): Allocation {
  return {
    ...record,
    name: internText(record.name),
    namespace: internText(record.namespace),
    job: internText(record.job),
    group: internText(record.group),
    meta: intern(record.meta),
    node: intern(record.node),
    network: internText(record.network),
    addresses: compact(record.addresses, (address) => ({ ...address, sources: intern(address.sources) })),
    ports: compact(record.ports, internPort),
    services: compact(record.services, internService),
  };
}
