import { internByKind, internText } from "./intern.ts";
import { type Packed, packing, partsOf, remade, type Swap } from "./packing.ts";
import type { Address, Allocation, Node, Port } from "./record.ts";
import { recordWeight } from "./weight.ts";

/** A record as it is held for long, or with many others. */
export type PackedRecord = Packed<Allocation>;

export const { pack: packRecord, unpack: unpackRecord } = packing(swapRecord, ({ job }) => job);

const internNode = internByKind<Node>();
const shareNode = (node: Node): Node => internNode(node, node.id);

function swapRecord(record: Allocation, swap: Swap): Allocation {
  const [id, node] = [swap(record.id), swap(record.node, shareNode)];
  return remade(record, {
    id,
    name: swap(record.name, internText),
    region: record.region,
    namespace: record.namespace,
    job: record.job,
    parentJob: record.parentJob,
    jobVersion: record.jobVersion,
    group: record.group,
    meta: record.meta,
    canary: record.canary,
    node,
    state: record.state,
    health: record.health,
    ready: record.ready,
    network: record.network,
    addressStatus: record.addressStatus,
    addresses: record.addresses.map((address) => swapAddress(address, swap)),
    ports: record.ports.map((port) => swapPort(port, swap)),
    services: record.services.map((service) => {
      const { name, provider, address, port, tags, health } = service;
      return remade(service, { name, provider, address: swap(address, internText), port: swap(port), tags, health });
    }),
  });
}

function swapAddress(address: Address, swap: Swap): Address {
  const { ip, family, kind, scope, task, sources, conflict, masqueradedBeyond } = address;
  const usual = { ip: swap(ip), family, kind, scope, task, interface: address.interface, sources, conflict };
  if (masqueradedBeyond === undefined) return remade(address, usual);
  return remade(address, { ...usual, masqueradedBeyond: swap(masqueradedBeyond, internText) });
}

export function swapPort(value: Port, swap: Swap): Port {
  const { label, hostIp, hostPort, port } = value;
  return remade(value, { label, hostIp: swap(hostIp, internText), hostPort: swap(hostPort), port: swap(port) });
}

/** Each is unpacked only when its turn comes. */
export function* unpackEach(records: Iterable<PackedRecord>): Generator<Allocation> {
  for (const packed of records) yield unpackRecord(packed);
}

// These answer without unpacking, for loops over a whole cluster.

export function idOf(packed: PackedRecord): string {
  return partsOf(packed)[1] as string;
}

export function nodeOf(packed: PackedRecord): Node {
  return partsOf(packed)[2] as Node;
}

export function addressStatusOf(packed: PackedRecord): Allocation["addressStatus"] {
  return formOf(packed).addressStatus;
}

export function hasConflict(packed: PackedRecord): boolean {
  return formOf(packed).addresses.some(({ conflict }) => conflict);
}

/** False if none of its ports has this number, on the host or inside. */
export function mayHavePort(packed: PackedRecord, port: number): boolean {
  return partsOf(packed).includes(port);
}

/** See weight.ts. What can make a record large is all in its form. */
export function packedWeight(packed: PackedRecord): number {
  return recordWeight(formOf(packed));
}

function formOf(packed: PackedRecord): Allocation {
  return partsOf(packed)[0] as Allocation;
}
