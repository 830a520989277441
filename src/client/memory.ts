import type { AllocationEvent } from "../model/message.ts";
import { type Allocation, identity, isReady } from "../model/record.ts";
import type { Records } from "../model/records.ts";

// A service that starts with no stored evidence, as it does without Redis, lacks what only Consul or an agent knows
// until they answer. Its snapshot would take addresses from allocations that still have them. The consumer's copy is then
// the only one left, so it keeps that part of each record, as the service does with a source that fails while it runs.

interface Remembered {
  /** What the consumer had before the snapshot. */
  before: Allocation;
  /** What the service says now. */
  latest: Allocation;
}

/** By ID, the records that the consumer is to have in place of the service's. Null is a removal. */
export type Shown = Map<string, Allocation | null>;

/** What the consumer knows of live allocations, and a new snapshot has forgotten. */
export class Memory {
  readonly #records = new Map<string, Remembered>();
  /** By the identity of each remembered address, its allocation. */
  readonly #holders = new Map<string, string>();
  /** A snapshot counts as stale until we are told otherwise. */
  #stale = true;

  get isEmpty(): boolean {
    return this.#records.size === 0;
  }

  replace(held: Iterable<Allocation>, records: Pick<Records, "get" | "values">): Shown {
    this.#records.clear();
    this.#holders.clear();
    this.#stale = true;
    const shown: Shown = new Map();
    for (const before of held) {
      const latest = records.get(before.id);
      if (latest === undefined || completed({ before, latest }, true) === latest) continue;
      this.#records.set(before.id, { before, latest });
      for (const address of before.addresses) this.#holders.set(identity(address, before), before.id);
      this.#show(before.id, shown);
    }
    if (!this.isEmpty) for (const record of records.values()) this.#yieldTo(record, shown);
    return shown;
  }

  /** A batch may also take an address from a record that it does not mention. */
  apply(events: readonly AllocationEvent[]): Shown {
    const shown: Shown = new Map();
    if (this.isEmpty) return shown;
    for (const { id, after } of events) {
      const remembered = this.#records.get(id);
      if (remembered === undefined) continue;
      // Either a source has spoken, or a task has restarted and so may have another address.
      if (after?.addressStatus !== remembered.latest.addressStatus) this.#records.delete(id);
      else remembered.latest = after;
      shown.set(id, after);
      this.#show(id, shown);
    }
    for (const { after } of events) if (after !== null) this.#yieldTo(after, shown);
    return shown;
  }

  setStale(stale: boolean): Shown {
    const shown: Shown = new Map();
    const hasRecovered = this.#stale && !stale;
    this.#stale = stale;
    if (hasRecovered) for (const id of this.#records.keys()) this.#show(id, shown);
    return shown;
  }

  #show(id: string, shown: Shown): void {
    const remembered = this.#records.get(id);
    if (remembered === undefined) return;
    const record = completed(remembered, this.#stale);
    if (record === remembered.latest) this.#records.delete(id);
    shown.set(id, record);
  }

  /** An address that the service gives to another allocation is no longer the one's that we remember. */
  #yieldTo(record: Allocation, shown: Shown): void {
    for (const address of record.addresses) {
      const id = this.#holders.get(identity(address, record));
      const remembered = id === undefined || id === record.id ? undefined : this.#records.get(id);
      if (remembered === undefined) continue;
      this.#records.delete(remembered.latest.id);
      shown.set(remembered.latest.id, remembered.latest);
    }
  }
}

/** The latest record with what it has forgotten; that very record if it has forgotten nothing. */
function completed(remembered: Remembered, stale: boolean): Allocation {
  const { before, latest } = remembered;
  let record = latest;
  if (lacksAddresses(remembered, stale)) {
    const { unobservedScope: _, ...rest } = latest;
    record = { ...rest, addresses: before.addresses, addressStatus: before.addressStatus };
  }
  if (stale && lacksHealth(remembered)) {
    const { services, health } = before;
    record = { ...record, services, health, ready: isReady(latest.state, health) };
  }
  return record;
}

/** Nothing is stale for want of an agent that has never called the service. So only `pending` depends on `stale`. */
function lacksAddresses({ before, latest }: Remembered, stale: boolean): boolean {
  const { addresses, addressStatus } = latest;
  const missing = before.addresses.filter(
    ({ ip, sources }) => !sources.includes("nomad") && !addresses.some((each) => each.ip === ip),
  );
  if (missing.length === 0) return before.addressStatus === "host" && addressStatus === "unobserved";
  if (addressStatus !== "known") return addressStatus === "unobserved" || (addressStatus === "pending" && stale);
  // Nomad and Consul show one address of a network. Only the agent sees them all.
  const sourcesOf = (all: Allocation["addresses"]): string[] => all.flatMap(({ sources }) => sources);
  return sourcesOf(missing).includes("agent") && addresses.length > 0 && !sourcesOf(addresses).includes("agent");
}

function lacksHealth({ before, latest }: Remembered): boolean {
  if (latest.health === "unobserved") return before.health === "failing" || before.health === "passing";
  const isInConsul = ({ services }: Allocation): boolean => services.some(({ provider }) => provider === "consul");
  return latest.health === "pending" && isInConsul(before) && !isInConsul(latest);
}
