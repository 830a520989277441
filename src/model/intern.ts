import { sameJson } from "../util/same-json.ts";
import type { Allocation } from "./record.ts";

// Most of an allocation repeats in others, such as its job and its node. One copy of each is kept, and never changed.

export const NONE: readonly never[] = Object.freeze([]);
export const NO_META: Allocation["meta"] = Object.freeze({});

/** Forgetting costs only a second copy of what is still in use, so the pool is simply emptied when it is full. */
const MAX_POOLED = 50_000;
/** Of the keys. A job can make each value large, and the pool would keep it long after the job has gone. */
const MAX_POOLED_CHARACTERS = 8 * 2 ** 20;

class Pool {
  readonly #values = new Map<string, unknown>();
  #characters = 0;

  share<T>(key: string, value: T): T {
    const known = this.#values.get(key);
    if (known !== undefined) return known as T;
    if (this.#values.size >= MAX_POOLED || this.#characters >= MAX_POOLED_CHARACTERS) {
      this.#values.clear();
      this.#characters = 0;
    }
    this.#values.set(key, value);
    this.#characters += key.length;
    return value;
  }
}

const texts = new Pool();
const objects = new Pool();

/** The one copy of this text. */
export function internText<T extends string | null>(value: T): T {
  return typeof value === "string" ? texts.share(value, value) : value;
}

/** The one copy of this value. */
export function intern<T extends object>(value: T): T {
  return objects.share(JSON.stringify(value), value);
}

const MAX_KINDS = 10_000;

/** Gives an `intern` for values that mostly equal the last one of their kind. Comparing is quicker than looking up. */
export function internByKind<T extends object>(): (value: T, kind: string) => T {
  const latest = new Map<string, WeakRef<T>>();
  return (value, kind) => {
    const last = latest.get(kind)?.deref();
    if (last !== undefined && sameJson(last, value)) return last;
    if (latest.size >= MAX_KINDS) latest.clear();
    const known = intern(value);
    latest.set(kind, new WeakRef(known));
    return known;
  };
}
