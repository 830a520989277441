import type { ConnectionOptions } from "node:tls";
import type { AllocationEvent } from "../model/message.ts";
import type { Allocation } from "../model/record.ts";

type OneOrMore<T> = T | readonly T[];

/** Several values mean or; different keys mean and. In names, `*` matches any text. */
export interface Selector {
  /** All namespaces when omitted. */
  namespace?: OneOrMore<string>;
  /** A job's ID, or its parent's. */
  job?: OneOrMore<string>;
  group?: OneOrMore<string>;
  /** A node's ID or name. */
  node?: OneOrMore<string>;
  service?: OneOrMore<string>;
  /** With `service`, a tag of the same registration. */
  tag?: OneOrMore<string>;
  state?: OneOrMore<Allocation["state"]>;
  /** An address or a CIDR. */
  ip?: OneOrMore<string>;
}

export interface WatchOptions {
  /** The service's URL, or those of several replicas. Give this or `redis`. */
  address?: OneOrMore<string>;
  /** The service's bearer token. A function is asked before each request. */
  token?: string | (() => string);
  /** Follow the feed in this Redis, with no HTTP: a URL as in REDIS_URL. */
  redis?: string;
  /** The service's `--redis-prefix`. */
  redisPrefix?: string;
  /** For `https://` and `rediss://`. */
  tls?: ConnectionOptions;
  /** Everything when omitted. */
  select?: Selector;
  /** Ends the iteration, without an error. */
  signal?: AbortSignal;
  /** Hears of each failure that is going to be retried. If it throws, the iteration ends with that error. */
  onError?: (error: Error) => void;
}

export interface Update {
  /** The feed's index of `allocations`. */
  index: number;
  /** When the change was published or the snapshot was read (RFC 3339). */
  time: string;
  /** Something between Nomad and here is failing: `allocations` is the last that was known. */
  stale: boolean;
  /** What turns the previous update into this one. In the first, every allocation is `added`. */
  events: AllocationEvent[];
  /** The whole selection, by ID. It is one map throughout, which changes when the next update is taken. */
  allocations: ReadonlyMap<string, Allocation>;
}
