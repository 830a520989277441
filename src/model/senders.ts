import { familyOf, workloadIp } from "./ip.ts";
import { isRoutable } from "./reach.ts";
import type { Address, Allocation } from "./record.ts";

// The addresses from which a machine outside Nomad sees an allocation's packets come. `/v1/addresses`, the library and
// `allocwatch nft --shared` all follow these rules. reach.ts has the other direction.

/** Whether some of its packets leave with the address of its node, which its neighbours use too. */
export function sendsAsNode({ addressStatus, addresses, unobservedScope }: Allocation): boolean {
  return addressStatus === "host" || unobservedScope === "node" || addresses.some(isMasqueraded);
}

/** Whether its node puts its own address in place of this one, at least for some receivers. */
export function isMasqueraded({ scope, masqueradedBeyond }: Address): boolean {
  return scope === "node" || masqueradedBeyond !== undefined;
}

/** Whether it may send from an address of its own that no source sees. */
export function sendsUnseen({ addressStatus, unobservedScope }: Allocation): boolean {
  return addressStatus === "unobserved" && unobservedScope !== "node";
}

/** The node's routes choose among its addresses, so this gives all that the record shows. */
export function nodeIps({ node, ports }: Allocation): string[] {
  const ips = [node.address, ...ports.map(({ hostIp }) => hostIp)].flatMap((ip) => workloadIp(ip ?? "") ?? []);
  return [...new Set(ips)];
}

export interface AddressOptions {
  /** Also give the node's address for an allocation that sends from it, as one on `bridge` does. */
  shared?: boolean | undefined;
  family?: 4 | 6 | undefined;
}

const OBSTACLES = {
  shared:
    "Each sends from its node's address, which its neighbours use too. Ask with shared=true to get that address, " +
    "or give the job a CNI network that does not masquerade",
  unobserved:
    "No source sees the address that its driver gave each. Run allocwatch agent on its node, " +
    'or give the task a service with provider = "nomad" and address_mode = "driver"',
  no_node_address: "Each sends from its node's address, and Nomad shows none but loopback. Set `advertise` on its node",
};
/** Enough to act on, and short enough for a log line. */
const MAX_NAMED = 10;

/** A list would lack the addresses of some allocations. */
export class ShortListError extends Error {
  constructor(
    readonly code: keyof typeof OBSTACLES,
    records: Allocation[],
  ) {
    const names = records.slice(0, MAX_NAMED).map(({ name, id }) => `${name} (${id.slice(0, 8)})`);
    const more = records.length > MAX_NAMED ? ` and ${records.length - MAX_NAMED} more` : "";
    super(`the list would leave out ${names.join(", ")}${more}. ${OBSTACLES[code]}`);
  }
}

/** Gathers addresses one record at a time, so that a long list can be made in slices. */
export class SenderList {
  readonly #options: AddressOptions;
  readonly #ips = new Set<string>();
  readonly #missing = new Map<ShortListError["code"], Allocation[]>();

  constructor(options: AddressOptions) {
    this.#options = options;
  }

  add(record: Allocation): void {
    for (const address of record.addresses) if (isRoutable(address)) this.#ips.add(address.ip);
    if (sendsUnseen(record)) this.#miss("unobserved", record);
    if (!sendsAsNode(record)) return;
    const ips = nodeIps(record);
    if (!this.#options.shared) this.#miss("shared", record);
    else if (ips.length === 0) this.#miss("no_node_address", record);
    else for (const ip of ips) this.#ips.add(ip);
  }

  /** Each address once, sorted as text. Throws a `ShortListError` in place of a list that is short. */
  finish(): string[] {
    const [missing] = this.#missing;
    if (missing !== undefined) throw new ShortListError(...missing);
    const { family } = this.#options;
    return [...this.#ips].filter((ip) => family === undefined || familyOf(ip) === family).sort();
  }

  #miss(code: ShortListError["code"], record: Allocation): void {
    const records = this.#missing.get(code) ?? [];
    records.push(record);
    this.#missing.set(code, records);
  }
}

/**
 * The addresses that these allocations send from, as `GET /v1/addresses` lists them. Where that answers 409, this throws
 * an error with the same `code`.
 */
export function addressesOf(
  allocations: ReadonlyMap<string, Allocation> | readonly Allocation[],
  options: AddressOptions = {},
): string[] {
  const list = new SenderList(options);
  for (const record of allocations.values()) list.add(record);
  return list.finish();
}
