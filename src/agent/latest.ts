import { isDeepStrictEqual } from "node:util";

/** A value whose changes can be followed. */
export class Latest<T> {
  /** Null until it is first set. */
  value: T | null = null;
  readonly #listeners = new Set<(value: T) => void>();

  /** An equal value is no change. */
  set(value: T): void {
    if (isDeepStrictEqual(value, this.value)) return;
    this.value = value;
    for (const listener of this.#listeners) listener(value);
  }

  /** Returns the function that ends the subscription. */
  subscribe(listener: (value: T) => void): () => void {
    this.#listeners.add(listener);
    return () => this.#listeners.delete(listener);
  }
}
