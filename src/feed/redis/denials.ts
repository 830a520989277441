import { parseJson } from "../../model/stored.ts";
import { DENIALS_KEPT_MS, type DenialStore } from "../denials.ts";
import type { RedisConnection, Script } from "./connection.ts";
import type { StoredFeed } from "./stored.ts";

/** The nodes' denials in one hash, and their times in another, which is small enough to read every second. */
export class RedisDenials implements DenialStore {
  readonly #connection: RedisConnection;
  readonly #put: Script;
  readonly #keys: [denials: string, times: string];

  constructor({ connection, keys }: StoredFeed) {
    this.#connection = connection;
    this.#put = connection.script("denials");
    this.#keys = [`${keys.reports}:denials`, `${keys.reports}:denials:times`];
  }

  async put(nodeId: string, value: unknown): Promise<void> {
    await this.#put(this.#keys, [DENIALS_KEPT_MS, nodeId, Date.now(), JSON.stringify(value)]);
  }

  async get(nodeId: string): Promise<unknown> {
    const text = await this.#connection.use((redis) => redis.hget(this.#keys[0], nodeId));
    return text === null ? undefined : parseJson(text.slice(text.indexOf(" ") + 1));
  }

  async changes(): Promise<Map<string, number>> {
    const times = await this.#connection.use((redis) => redis.hgetall(this.#keys[1]));
    const changes = new Map(Object.entries(times).map(([nodeId, time]) => [nodeId, Number(time)]));
    for (const [nodeId, atMs] of changes) {
      if (Date.now() - atMs <= DENIALS_KEPT_MS) continue;
      changes.delete(nodeId);
      for (const key of this.#keys) await this.#connection.use((redis) => redis.hdel(key, nodeId));
    }
    return changes;
  }
}
