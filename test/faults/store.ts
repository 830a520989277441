import { rmSync } from "node:fs";
import { join } from "node:path";
import { Redis, type RedisOptions } from "ioredis";
import type { Lab } from "../lab/lab.ts";
import { startRedis } from "../lab/redis.ts";
import { until } from "../lab/until.ts";
import { startTap } from "./tap.ts";

const HOST = "127.0.0.1";

/** A Redis that everyone, Sentinel and its replica included, knows only by the tap in front of it. */
async function startTapped(lab: Lab) {
  const port = await lab.freePort();
  const server = await startRedis(lab, { config: `replica-announce-port ${port}\nrepl-diskless-sync-delay 0` });
  return {
    process: server.process,
    admin: server.connect({ retryStrategy: () => 50, maxRetriesPerRequest: null }),
    tap: await startTap(lab, port, { host: HOST, port: server.port }),
    /** A replica writes what it receives to disk, even when told to save nothing. */
    forget: () => rmSync(join(lab.host.directory, `redis-${server.port}/dump.rdb`), { force: true }),
  };
}

/** One Redis, or a primary and a replica under a Sentinel that fails over only when asked. */
export async function startStore(lab: Lab, withSentinel: boolean) {
  const primary = await startTapped(lab);
  const replica = withSentinel ? await startTapped(lab) : undefined;
  await replica?.admin.replicaof(HOST, primary.tap.port);
  const config = `sentinel monitor feed ${HOST} ${primary.tap.port} 1\nsentinel down-after-milliseconds feed 600000`;
  if (replica) await until(async () => (await primary.admin.info("replication")).includes("state=online"));
  const sentinel = replica && (await startRedis(lab, { config, args: ["--sentinel"] }));

  const where = sentinel
    ? { sentinels: [{ host: HOST, port: sentinel.port }], name: "feed", sentinelRetryStrategy: () => 100 }
    : { host: HOST, port: primary.tap.port };
  return {
    primary,
    replica,
    sentinel: sentinel?.connect(),
    url: sentinel ? `redis+sentinel://${HOST}:${sentinel.port}/feed` : `redis://${HOST}:${primary.tap.port}`,
    /** A connection to whichever is the primary, as a consumer would make it. */
    connect(options: RedisOptions = {}) {
      const client = new Redis({ ...where, retryStrategy: () => 100, ...options }).on("error", () => {});
      lab.onClose(() => client.disconnect());
      return client;
    },
  };
}
