import { Redis, type RedisOptions } from "ioredis";
import type { Lab } from "./lab.ts";
import type { Machine } from "./machine.ts";
import { program } from "./programs.ts";

export interface RedisServerOptions {
  /** Lines added to its configuration file. */
  config?: string;
  /** More arguments, such as `--sentinel`. */
  args?: string[];
  /** The host, unless given. */
  machine?: Machine;
}

export type RedisServer = Awaited<ReturnType<typeof startRedis>>;

/** Starts a Redis that keeps nothing on disk, so a restart empties it. */
export async function startRedis(lab: Lab, { config = "", args = [], machine = lab.host }: RedisServerOptions = {}) {
  const host = machine.address;
  const port = await lab.freePort();
  const file = machine.write(
    `redis-${port}/redis.conf`,
    `port ${port}\nbind ${host}\nprotected-mode no\nsave ""\n`.concat(
      `dir ${machine.directory}/redis-${port}\n${config}\n`,
    ),
  );

  // The log, unlike a PING, works whatever passwords and TLS `config` asks for.
  let starts = 0;
  const process = await machine.start([await program("redis-server"), file, ...args], {
    ready: ({ log }) => (log.match(/Ready to accept connections|Sentinel ID is/gi)?.length ?? 0) > starts && ++starts,
  });

  /** A connection that the lab closes. It reconnects by itself. */
  function connect(options: RedisOptions = {}) {
    const client = new Redis({ host, port, ...options }).on("error", () => {});
    lab.onClose(() => client.disconnect());
    return client;
  }
  const url = `redis://${host}:${port}`;
  return { process, host, port, url, env: { REDIS_URL: url }, connect };
}
