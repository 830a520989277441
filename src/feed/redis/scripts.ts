import { createHash } from "node:crypto";
import { readFileSync } from "node:fs";
import { describeError } from "../../util/errors.ts";
import type { RedisConnection } from "./connection.ts";

export type Argument = string | number;

/** One atomic step in Redis. */
export class Script {
  readonly #lua: string;
  readonly #sha: string;

  /** Made of these files of this folder. Redis has no imports, so the functions that a script needs come before it. */
  constructor(...names: string[]) {
    this.#lua = names.map((name) => readFileSync(new URL(`${name}.lua`, import.meta.url), "utf8")).join("\n");
    this.#sha = createHash("sha1").update(this.#lua).digest("hex");
  }

  run(connection: RedisConnection, keys: string[], args: Argument[]): Promise<unknown> {
    const all = [...keys, ...args.map(String)];
    return connection.use((redis) =>
      redis.evalsha(this.#sha, keys.length, all).catch((error: unknown) => {
        if (!describeError(error).startsWith("NOSCRIPT")) throw error;
        return redis.eval(this.#lua, keys.length, all);
      }),
    );
  }
}
