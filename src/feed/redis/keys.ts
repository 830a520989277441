export const DEFAULT_PREFIX = "allocwatch";

/** The keys of a feed, by the names that the code gives them. docs/consuming.md has the public ones. */
const KEYS = {
  meta: "meta",
  allocations: "allocations",
  log: "log",
  lease: "lease",
  evidence: "evidence",
  sizes: "sizes",
  tables: "tables",
  tableLog: "tables:log",
  history: "history",
  reports: "reports",
  nextAllocations: "next:allocations",
  nextEvidence: "next:evidence",
};

export type RedisKeys = Record<keyof typeof KEYS | "channel", string>;

/** Every name that we use in Redis. The braces put all keys in one slot of a Redis Cluster. */
export function redisKeys(prefix: string, channel = `${prefix}:events`): RedisKeys {
  const keys = Object.entries(KEYS).map(([name, key]) => [name, `{${prefix}}:${key}`]);
  return { ...Object.fromEntries(keys), channel };
}
