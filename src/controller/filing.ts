import type { Selector } from "../policy/policy.ts";
import type { Workload } from "../protocol/policy-selector.ts";
import { MultiMap } from "../util/multimap.ts";

// Workloads and selectors are filed under the same keys, so that neither has to be tried against all of the other.

export function workloadKeys({ namespace, job, parentJob }: Workload): string[] {
  return ["*", `namespace:${namespace}`, `job:${job}`, ...(parentJob === null ? [] : [`job:${parentJob}`])];
}

export function selectorKeys(selector: Selector): string[] {
  for (const key of ["job", "namespace"] as const) {
    const names = selector[key];
    if (names?.every((name) => !name.includes("*"))) return names.map((name) => `${key}:${name}`);
  }
  return ["*"];
}

/** Values that are each filed under several keys. */
export class Filed<V> {
  readonly #byKey = new MultiMap<V>();

  add(keys: string[], value: V): void {
    for (const key of keys) this.#byKey.add(key, value);
  }

  delete(keys: string[], value: V): void {
    for (const key of keys) this.#byKey.delete(key, value);
  }

  /** Each value that is under any of the keys, once. */
  under(keys: string[]): Set<V> {
    return new Set([...new Set(keys)].flatMap((key) => [...this.#byKey.get(key)]));
  }
}
