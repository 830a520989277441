import { readFileSync } from "node:fs";
import { isIP } from "node:net";
import { Cluster, type Command, Redis, type RedisOptions } from "ioredis";
import { explain } from "../../http/advice.ts";
import { Wakeup } from "../../loop/wakeup.ts";
import { StoreError } from "../store.ts";
import type { RedisTarget } from "./url.ts";

/** No command of ours is large, so this means a Redis that is frozen or cut off. It is half of the writer's lease. */
const TIMEOUT_MS = 3_000;
const RECONNECT_MS = 200;
const SETTINGS = {
  address: "REDIS_URL",
  token: "the user and password in REDIS_URL",
  ca: "--redis-ca-cert",
  cert: "--redis-client-cert",
  serverName: "--redis-tls-server-name",
};

export type Argument = string | number;

/** Runs one atomic step in Redis. */
export type Script = (keys: string[], args: Argument[]) => Promise<unknown>;

/** A connection that fails at once while Redis is away, and never sends a command twice. */
export class RedisConnection {
  readonly client: Redis | Cluster;
  #lastError: unknown = "still connecting";
  /** Why TLS to a node of a cluster failed, until a command works. The cluster's own error says only that time ran out. */
  #nodeError: unknown;

  /** Starts connecting. */
  constructor(target: RedisTarget) {
    this.client = open(target);
    releaseArguments(this.client);
    this.client.on("error", (error: Error & { command?: { name: string }; lastNodeError?: unknown }) => {
      // This one only follows from the error before it.
      if (error.message.startsWith("Stream isn't writeable")) return;
      this.#lastError = error.lastNodeError ?? error;
      // ioredis would carry on in database 0, which may hold another feed.
      if (error.command?.name === "select") this.client.disconnect(true);
    });
    this.client.on("node error", (error: NodeJS.ErrnoException) => {
      if (/TLS|SSL|CERT|UNABLE_TO/.test(error.code ?? "")) this.#nodeError = error;
    });
    this.client.on("ready", () => {
      this.#lastError = "the connection was lost";
    });
  }

  /** Gives the first attempt to connect a chance to end, so that start-up does not begin with a failure. */
  async settled(signal: AbortSignal): Promise<void> {
    if (this.client.status === "ready") return;
    const wakeup = new Wakeup();
    for (const event of ["ready", "error"]) this.client.once(event, () => wakeup.notify());
    await wakeup.wait(signal, TIMEOUT_MS);
  }

  /** Runs commands. Without a connection, the error gives the reason that there is none. */
  async use<T>(commands: (client: Redis | Cluster) => Promise<T>): Promise<T> {
    try {
      const result = await commands(this.client);
      this.#nodeError = undefined;
      // The command keeps its reply too: see `releaseArguments`.
      return Array.isArray(result) ? (result.splice(0) as T) : result;
    } catch (error) {
      const cause = this.#nodeError ?? (this.client.status === "ready" ? error : this.#lastError);
      throw new StoreError(`Redis: ${explain(cause, SETTINGS)}`);
    }
  }

  /** Made of these Lua files of this folder. Redis has no imports, so the functions that a script needs come before it. */
  script(...files: string[]): Script {
    const name = `script:${files.join()}`;
    const lua = files.map((file) => readFileSync(new URL(`${file}.lua`, import.meta.url), "utf8")).join("\n");
    this.client.defineCommand(name, { lua });
    const command: (keyCount: number, ...lists: Argument[][]) => Promise<unknown> = Reflect.get(this.client, name);
    return (keys, args) => this.use((redis) => command.call(redis, keys.length, keys, args));
  }

  close(): void {
    this.client.disconnect();
  }
}

/**
 * ioredis gives each command a function that V8 makes in its old generation. So the command stays until a full
 * collection, and all that we ever sent would be moved there and bring the next one sooner.
 */
function releaseArguments(client: Redis | Cluster): void {
  const send = client.sendCommand.bind(client);
  client.sendCommand = (command: Command, ...rest: never[]): unknown => {
    command.promise.then(() => (command.args = [])).catch(() => {});
    return send(command, ...rest);
  };
}

function open(target: RedisTarget): Redis | Cluster {
  const { mode, hosts, socketPath, name, sentinelUsername, sentinelPassword, ...common } = target;
  const options = {
    ...common,
    // A script whose reply was lost may have run. The writer finds out for itself.
    autoResendUnfulfilledCommands: false,
    maxRetriesPerRequest: 0,
    commandTimeout: TIMEOUT_MS,
    connectTimeout: TIMEOUT_MS,
    socketTimeout: TIMEOUT_MS,
    disconnectTimeout: 0,
  } satisfies RedisOptions;
  if (mode === "cluster") {
    return new Cluster(hosts, {
      redisOptions: options,
      enableOfflineQueue: false,
      retryDelayOnFailover: 0,
      clusterRetryStrategy: () => RECONNECT_MS,
      // Certificates name hosts, so those must not be replaced with their addresses.
      dnsLookup: (address, found) => found(null, address),
    });
  }
  const single = {
    ...options,
    enableOfflineQueue: false,
    retryStrategy: () => RECONNECT_MS,
    // We are talking to a primary that has been demoted.
    reconnectOnError: (error: Error) => error.message.includes("READONLY"),
  };
  if (socketPath !== undefined) return new Redis({ ...single, path: socketPath });
  if (mode === "standalone") {
    // Hosted Redis routes by the name in the handshake, which Node sends only when told to.
    const servername = hosts.find(({ host }) => isIP(host) === 0)?.host;
    return new Redis({ ...single, ...hosts[0], tls: common.tls && { servername, ...common.tls } });
  }
  return new Redis({
    ...single,
    sentinels: hosts,
    name,
    sentinelUsername,
    sentinelPassword,
    sentinelTLS: common.tls,
    enableTLSForSentinelMode: common.tls !== undefined,
    sentinelCommandTimeout: TIMEOUT_MS,
    sentinelRetryStrategy: () => RECONNECT_MS,
    failoverDetector: true,
  });
}
