export const DEFAULT_PREFIX = "allocwatch";

/** The keys of a feed, by the names that the code gives them. docs/consuming.md has the public ones. */
const KEYS = {
  meta: "meta",
  allocations: "allocations",
  log: "log",
  lease: "lease",
  /** What each source last said of each allocation, for the next writer. */
  evidence: "evidence",
  /** Of each batch in the log. */
  sizes: "sizes",
  /** The writer's settings, the nodes and the policies. They never appear on the channel or in the log. */
  tables: "tables",
  tableLog: "tables:log",
  history: "history",
  /** The start of the keys for agents' reports and denials. */
  reports: "reports",
  /** A snapshot that is being built. */
  nextAllocations: "next:allocations",
  nextEvidence: "next:evidence",
};

export type RedisKeys = Record<keyof typeof KEYS | "channel", string>;

/** Every name that we use in Redis. The braces put all keys in one slot of a Redis Cluster. */
export function redisKeys(prefix: string, channel = `${prefix}:events`): RedisKeys {
  const keys = Object.entries(KEYS).map(([name, key]) => [name, `{${prefix}}:${key}`]);
  return { ...Object.fromEntries(keys), channel };
}
