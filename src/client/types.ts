import type { ConnectionOptions } from "node:tls";
import type { z } from "zod";
import type { AllocationEvent } from "../model/message.ts";
import type { Allocation } from "../model/record.ts";
import type { MetaKeyName, SELECTOR_KEYS } from "../model/selector-keys.ts";

type OneOrMore<T> = T | readonly T[];

type Keys = typeof SELECTOR_KEYS;

/** Several values mean or; different keys mean and. In names, `*` matches any text. */
export type Selector = {
  -readonly [Name in keyof Keys]?: OneOrMore<z.input<Keys[Name]["value"]>>;
} & {
  /** The value of a meta key that the service publishes. */
  [name: MetaKeyName]: OneOrMore<string>;
};

export interface WatchOptions {
  /** The service's URL, or those of several replicas. Give this or `redis`. */
  address?: OneOrMore<string>;
  /** The service's bearer token. A function is asked before each request. */
  token?: string | (() => string);
  /** A Nomad token, for when there is no `token`. It is sent only to a service that says that it accepts one. */
  nomadToken?: string | (() => string);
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
