import { isIPv4 } from "node:net";
import { canonicalIp } from "../model/ip.ts";
import type { AllocationEvent } from "../model/message.ts";
import { isRoutable } from "../model/reach.ts";
import type { Allocation } from "../model/record.ts";
import { MultiMap } from "../util/multimap.ts";
import { Branch, type BranchContext } from "./branch.ts";
import { allocationName, branchesOf, branchOf, hostAddresses } from "./names.ts";
import { nameData } from "./record-data.ts";
import { joinSets, type RecordSets } from "./record-sets.ts";

export interface ZoneOptions extends BranchContext {
  ttlSeconds: number;
}

/** What the zone takes from the client library. */
export interface ZoneUpdate {
  index: number;
  events: readonly AllocationEvent[];
  allocations: ReadonlyMap<string, Allocation>;
}

export type Found =
  /** The name is not ours to answer for. */
  | "elsewhere"
  /** There is no snapshot yet. */
  | "unknown"
  /** `apex` is the top of the zone that the name is in. `sets` is null if the name does not exist. */
  | { apex: string; sets: RecordSets | null };

const NO_RECORDS = joinSets([]);
const KINDS = ["job", "service", "alloc"];

/** All that we can answer, kept level with the feed. A change costs the same whatever the size of the cluster. */
export class Zone {
  /** In lower case, with no dot at either end. */
  readonly domain: string;
  readonly ttlSeconds: number;
  /** The feed's index in seconds, which is about the time of its last change. */
  serial = 0;
  readonly #context: BranchContext;
  readonly #suffix: string;
  #records: ReadonlyMap<string, Allocation> | null = null;
  readonly #branches = new Map<string, Branch>();
  /** The branches below each `<namespace>.job` and `<namespace>.service`, which exist while they have any. */
  readonly #namespaces = new MultiMap<string>();
  /** The allocation that holds each cluster-scoped address. */
  readonly #holders = new Map<string, Allocation>();

  constructor(options: ZoneOptions) {
    this.domain = options.domain;
    this.ttlSeconds = options.ttlSeconds;
    this.#context = options;
    this.#suffix = `.${options.domain}`;
  }

  apply({ index, events, allocations }: ZoneUpdate): void {
    this.#records = allocations;
    this.serial = Math.floor(index / 1e6);
    for (const { id, before, after } of events) {
      for (const ip of heldBy(before)) if (this.#holders.get(ip)?.id === id) this.#holders.delete(ip);
      const tops = after === null ? new Set<string>() : branchesOf(after);
      for (const top of before === null ? [] : branchesOf(before)) if (!tops.has(top)) this.#leave(top, id);
      if (after === null) continue;
      for (const ip of heldBy(after)) this.#holders.set(ip, after);
      for (const top of tops) this.#enter(top, after);
    }
  }

  /** `name` is in lower case. */
  find(name: string): Found {
    if (name !== this.domain && !name.endsWith(this.#suffix)) return this.#findReverse(name);
    if (this.#records === null) return "unknown";
    const sets = name === this.domain ? NO_RECORDS : this.#findBelow(name.slice(0, -this.#suffix.length));
    return { apex: this.domain, sets };
  }

  #findBelow(name: string): RecordSets | null {
    if (name.endsWith(".alloc")) {
      const record = this.#records?.get(name.split(".").at(-2) ?? "");
      const addresses = record === undefined ? null : hostAddresses(record, name);
      return addresses && { ...NO_RECORDS, ...addresses };
    }
    const branch = this.#branches.get(branchOf(name));
    if (branch !== undefined) return branch.find(name);
    return KINDS.includes(name) || this.#namespaces.has(name) ? NO_RECORDS : null;
  }

  /** We own no range of addresses, so each one that a workload holds is a zone by itself, and the rest are refused. */
  #findReverse(name: string): Found {
    const ip = reversedAddress(name);
    if (ip === null) return "elsewhere";
    if (this.#records === null) return "unknown";
    const holder = this.#holders.get(ip);
    if (holder === undefined) return "elsewhere";
    return { apex: name, sets: { ...NO_RECORDS, ptr: [nameData(allocationName(holder) + this.#suffix)] } };
  }

  #enter(top: string, record: Allocation): void {
    const branch = this.#branches.get(top) ?? new Branch(top, this.#context);
    branch.set(record);
    this.#branches.set(top, branch);
    this.#namespaces.add(parentOf(top), top);
  }

  #leave(top: string, id: string): void {
    const branch = this.#branches.get(top);
    branch?.delete(id);
    if (!branch?.isEmpty) return;
    this.#branches.delete(top);
    this.#namespaces.delete(parentOf(top), top);
  }
}

function parentOf(name: string): string {
  return name.slice(name.indexOf(".") + 1);
}

function heldBy(record: Allocation | null): string[] {
  return record?.addresses.filter(isRoutable).map(({ ip }) => ip) ?? [];
}

/** The address that a name under in-addr.arpa or ip6.arpa stands for, or null. */
function reversedAddress(name: string): string | null {
  const [, digits = "", tree] = /^(.+)\.(in-addr|ip6)\.arpa$/.exec(name) ?? [];
  const labels = digits.split(".").reverse();
  if (tree === "in-addr") return isIPv4(labels.join(".")) ? labels.join(".") : null;
  if (!/^[\da-f](\.[\da-f]){31}$/.test(digits)) return null;
  return canonicalIp(labels.join("").replace(/.{4}(?!$)/g, "$&:"));
}
