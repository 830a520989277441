import { isIpv4Data, type RecordData } from "./record-data.ts";

export interface Addresses {
  a: RecordData[];
  aaaa: RecordData[];
}

export interface Srv {
  data: RecordData;
  /** The addresses of its target. */
  target: Addresses;
}

/** A name's records by type, ready to be copied into a packet. Answering shuffles them in place. */
export interface RecordSets extends Addresses {
  srv: Srv[];
  ptr: RecordData[];
}

export function byFamily(addresses: RecordData[]): Addresses {
  return { a: addresses.filter(isIpv4Data), aaaa: addresses.filter((data) => !isIpv4Data(data)) };
}

/** Joins what several allocations put under one name. A set holds no record twice, though they may share a node. */
export function joinSets(parts: readonly Partial<RecordSets>[]): RecordSets {
  const srv = parts.flatMap((part) => part.srv ?? []);
  return {
    a: [...new Set(parts.flatMap(({ a }) => a ?? []))],
    aaaa: [...new Set(parts.flatMap(({ aaaa }) => aaaa ?? []))],
    srv: [...new Map(srv.map((record) => [record.data, record])).values()],
    ptr: parts.flatMap(({ ptr }) => ptr ?? []),
  };
}
