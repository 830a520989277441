import fc from "fast-check";
import type { Evidence, Placement } from "../../src/evidence/evidence.ts";
import { FiledRecords } from "../../src/feed/filed-records.ts";
import { diff } from "../../src/model/diff.ts";
import { type Batch, nextIndex } from "../../src/model/message.ts";
import type { Address, Allocation } from "../../src/model/record.ts";

export const SEEDED = { seed: 4656, numRuns: 300 };
export const NODE = { id: "n1", name: "worker-1", address: "192.0.2.10", datacenter: "dc1" };

export function address(ip: string, fields: Partial<Address> = {}): Address {
  const family = ip.includes(":") ? 6 : 4;
  return {
    ip,
    family,
    kind: "alloc",
    scope: "cluster",
    task: null,
    interface: "eth0",
    sources: ["nomad"],
    conflict: false,
    ...fields,
  };
}

export function record(id: string, fields: Partial<Allocation> = {}): Allocation {
  return {
    id,
    name: "shop.web[0]",
    region: "global",
    namespace: "default",
    job: "shop",
    parentJob: null,
    jobVersion: 0,
    group: "web",
    meta: {},
    canary: false,
    node: NODE,
    state: "running",
    health: "none",
    ready: true,
    network: "cni/frontend",
    addressStatus: "known",
    addresses: [],
    ports: [],
    services: [],
    ...fields,
  };
}

/** The batch after `prevIndex` that makes each `[before, after]` change. */
export function batch(prevIndex: number, ...changes: [Allocation | null, Allocation | null][]): Batch {
  const events = changes.flatMap(([before, after]) => diff(before, after) ?? []);
  return {
    type: "batch",
    index: nextIndex(prevIndex),
    prevIndex,
    time: new Date().toISOString(),
    stale: false,
    events,
  };
}

/** An allocation with one running task, `main`, whose network only its driver knows. */
export function evidence(fields: Partial<Placement> = {}, spec: Partial<Placement["spec"]> = {}): Evidence {
  const tasks = [{ name: "main", network: "unknown", scope: "cluster", poststop: false } as const];
  const placement: Placement = {
    id: "a",
    name: "shop.web[0]",
    namespace: "default",
    job: "shop",
    group: "web",
    nodeId: NODE.id,
    nodeName: NODE.name,
    modifyIndex: 10,
    evalId: "e1",
    state: "running",
    canary: false,
    ips: [],
    interface: null,
    hostIps: ["192.0.2.11"],
    ports: [],
    runs: [{ task: "main", phase: "running", endedUs: 0 }],
    spec: { jobVersion: 0, parentJob: null, network: null, tasks, services: [], ...spec },
    ...fields,
  };
  return { placement, registrations: [], claims: [], sighting: null };
}

/** Steps that place, move and end a few allocations over few addresses, so that they often collide. */
export const steps = fc.array(
  fc.array(
    fc.record({
      id: fc.constantFrom(..."abcdefgh"),
      job: fc.constantFrom("shop", "db"),
      network: fc.constantFrom("bridge", "cni/frontend"),
      ips: fc.option(fc.subarray(["10.0.0.1", "10.0.0.2", "10.0.0.3", "fd00::1"])),
    }),
    { maxLength: 8 },
  ),
  { maxLength: 12 },
);

/** The records, as a feed takes them for a snapshot. */
export function filed(records = []) {
  const all = new FiledRecords();
  for (const each of records) all.put(each.id, each);
  return all;
}
