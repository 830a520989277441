import { isIPv4 } from "node:net";
import { canonicalIp } from "../model/ip.ts";
import type { Batch } from "../model/message.ts";
import type { ListingsContext } from "./listings.ts";
import { allocationName, branchOf, hostAddresses } from "./names.ts";
import { nameData } from "./record-data.ts";
import { joinSets, type RecordSets } from "./record-sets.ts";
import { ZoneRecords } from "./zone-records.ts";

export interface ZoneOptions extends ListingsContext {
  ttlSeconds: number;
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
  readonly #options: ZoneOptions;
  readonly #suffix: string;
  #records: ZoneRecords | null = null;

  constructor(options: ZoneOptions) {
    this.domain = options.domain;
    this.ttlSeconds = options.ttlSeconds;
    this.#options = options;
    this.#suffix = `.${options.domain}`;
  }

  /** A new snapshot is collected beside the one that is answered from. */
  emptyRecords(): ZoneRecords {
    return new ZoneRecords(this.#options);
  }

  replace(index: number, records: ZoneRecords): void {
    this.#records = records;
    this.serial = Math.floor(index / 1e6);
  }

  apply({ index, events }: Pick<Batch, "index" | "events">): void {
    for (const { id, after } of events) this.#records?.put(id, after);
    this.serial = Math.floor(index / 1e6);
  }

  /** Null until the first snapshot. */
  get records(): ZoneRecords | null {
    return this.#records;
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
    const branch = this.#records?.branch(branchOf(name));
    if (branch !== undefined) return branch.find(name);
    return KINDS.includes(name) || this.#records?.hasBranchBelow(name) ? NO_RECORDS : null;
  }

  /** We own no range of addresses, so each one that a workload holds is a zone by itself, and the rest are refused. */
  #findReverse(name: string): Found {
    const ip = reversedAddress(name);
    if (ip === null) return "elsewhere";
    if (this.#records === null) return "unknown";
    const holder = this.#records.holderOf(ip);
    if (holder === undefined) return "elsewhere";
    return { apex: name, sets: { ...NO_RECORDS, ptr: [nameData(allocationName(holder) + this.#suffix)] } };
  }
}

/** The address that a name under in-addr.arpa or ip6.arpa stands for, or null. */
function reversedAddress(name: string): string | null {
  const [, digits = "", tree] = /^(.+)\.(in-addr|ip6)\.arpa$/.exec(name) ?? [];
  const labels = digits.split(".").reverse();
  if (tree === "in-addr") return isIPv4(labels.join(".")) ? labels.join(".") : null;
  if (!/^[\da-f](\.[\da-f]){31}$/.test(digits)) return null;
  return canonicalIp(labels.join("").replace(/.{4}(?!$)/g, "$&:"));
}
