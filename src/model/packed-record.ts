import { intern, internText } from "./intern.ts";
import { copy, type Packed, packing, partsOf } from "./packing.ts";
import type { Allocation, Node } from "./record.ts";
import { recordWeight } from "./weight.ts";

/** A record as it is held for long, or with many others. */
export type PackedRecord = Packed<Allocation>;

export const { pack: packRecord, unpack: unpackRecord } = packing<Allocation>((record, swap) =>
  copy(record, {
    id: swap(record.id),
    node: swap(record.node, intern),
    name: swap(record.name, internText),
    addresses: record.addresses.map((address) =>
      copy(address, {
        ip: swap(address.ip),
        ...(address.masqueradedBeyond !== undefined && {
          masqueradedBeyond: swap(address.masqueradedBeyond, internText),
        }),
      }),
    ),
    ports: record.ports.map((port) =>
      copy(port, {
        hostIp: swap(port.hostIp, internText),
        hostPort: swap(port.hostPort),
        port: swap(port.port),
      }),
    ),
    services: record.services.map((service) =>
      copy(service, {
        address: swap(service.address, internText),
        port: swap(service.port),
      }),
    ),
  }),
);

/** Each is unpacked only when its turn comes. */
export function* unpackEach(records: Iterable<PackedRecord>): Generator<Allocation> {
  for (const packed of records) yield unpackRecord(packed);
}

// These answer without unpacking, for loops over a whole cluster that cannot be cut into slices.

export function idOf(packed: PackedRecord): string {
  return partsOf(packed)[1] as string;
}

export function nodeOf(packed: PackedRecord): Node {
  return partsOf(packed)[2] as Node;
}

/** False if none of its ports has this number, on the host or inside. */
export function mayHavePort(packed: PackedRecord, port: number): boolean {
  return partsOf(packed).includes(port);
}

/** See weight.ts. What can make a record large is all in its form. */
export function packedWeight(packed: PackedRecord): number {
  return recordWeight(partsOf(packed)[0] as Allocation);
}
