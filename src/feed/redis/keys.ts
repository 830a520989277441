/** The version of what is stored under a prefix. */
export const FORMAT = 1;
export const DEFAULT_PREFIX = "allocwatch";

/** Every name that we use in Redis. The braces put all keys in one slot of a Redis Cluster. */
export function redisKeys(prefix: string): Record<Public | Private, string> {
  const key = (name: string): string => `{${prefix}}:${name}`;
  return {
    channel: `${prefix}:events`,
    meta: key("meta"),
    allocations: key("allocations"),
    log: key("log"),
    lease: key("lease"),
    evidence: key("evidence"),
    sizes: key("sizes"),
    nextAllocations: key("next:allocations"),
    nextEvidence: key("next:evidence"),
    reports: key("reports"),
  };
}

type Public = "channel" | "meta" | "allocations" | "log";
type Private = "lease" | "evidence" | "sizes" | "nextAllocations" | "nextEvidence" | "reports";
export type RedisKeys = ReturnType<typeof redisKeys>;
