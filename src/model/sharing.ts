import { type Evidence, NONE, type Placement } from "./evidence.ts";
import type { Allocation, Port } from "./record.ts";

// Most of an allocation repeats in others: its job, its node, its empty lists. Keeping one copy of each, and no array
// with room to grow, halves the memory of a large cluster. Nothing here changes a value, and none is changed in place.

/** Forgetting costs only a second copy of what is still in use, so the pool is simply emptied when it is full. */
const MAX_POOLED = 50_000;
const texts = new Map<string, string>();
const objects = new Map<string, unknown>();

function pooled<T>(pool: Map<string, T>, key: string, value: T): T {
  const known = pool.get(key);
  if (known !== undefined) return known;
  if (pool.size >= MAX_POOLED) pool.clear();
  pool.set(key, value);
  return value;
}

function text<T extends string | null>(value: T): T {
  return value === null ? value : (pooled(texts, value, value) as T);
}

/** The one copy of this value. */
export function shared<T extends object>(value: T): T {
  return pooled(objects, JSON.stringify(value), value) as T;
}

/** The list in an array of just its size. `map` makes those; `filter`, `push` and spreading leave room for 16 more. */
export function tight<T>(list: readonly T[], lean: (item: T) => T = (item) => item): T[] {
  return list.length === 0 ? (NONE as unknown as T[]) : list.map(lean);
}

function leanPort({ label, hostIp, hostPort, port }: Port): Port {
  return { label, hostIp: text(hostIp), hostPort, port };
}

export function leanPlacement(placement: Placement): Placement {
  return {
    ...placement,
    name: text(placement.name),
    namespace: text(placement.namespace),
    job: text(placement.job),
    group: text(placement.group),
    nodeId: text(placement.nodeId),
    nodeName: text(placement.nodeName),
    evalId: text(placement.evalId),
    ips: tight(placement.ips),
    hostIps: shared(placement.hostIps),
    ports: tight(placement.ports, leanPort),
    runs: shared(placement.runs),
  };
}

export function parseEvidence(json: string): Evidence {
  const { placement, registrations, claims, sighting } = JSON.parse(json) as Evidence;
  placement.spec = shared(placement.spec);
  return { placement: leanPlacement(placement), registrations: tight(registrations), claims: tight(claims), sighting };
}

/** For a record that has come as JSON. The writer's own share their parts with its evidence already. */
export function leanRecord(record: Allocation): Allocation {
  return {
    ...record,
    name: text(record.name),
    namespace: text(record.namespace),
    job: text(record.job),
    group: text(record.group),
    node: shared(record.node),
    network: text(record.network),
    addresses: tight(record.addresses, (address) => ({ ...address, sources: shared(address.sources) })),
    ports: tight(record.ports, leanPort),
    services: tight(record.services),
  };
}
