import { RedisConnection } from "../feed/redis/connection.ts";
import { type Mirror, RedisReader } from "../feed/redis/reader.ts";
import { StoredFeed } from "../feed/redis/stored.ts";
import type { RedisTarget } from "../feed/redis/url.ts";

/** Keeps the copy level with Redis, as a standby replica does. */
export async function followRedis(
  target: RedisTarget,
  prefix: string,
  copy: Mirror,
  signal: AbortSignal,
): Promise<void> {
  const connection = new RedisConnection(target);
  try {
    await new RedisReader(target, new StoredFeed(connection, prefix), copy).run(signal);
  } finally {
    connection.close();
  }
}
