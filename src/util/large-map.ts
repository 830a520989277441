// A Map grows by copying all of its entries at once, which at a million stops the process for 200 ms. So past a size at
// which that is still quick, further entries are spread over many maps.

const FIRST_SIZE = 2 ** 17;
const MORE_MAPS = 61;

/** A map with an entry for each allocation. Up to `FIRST_SIZE` entries, it keeps their order as a Map does. */
export class LargeMap<V extends NonNullable<unknown>> {
  readonly #first = new Map<string, V>();
  #more: Map<string, V>[] = [];
  #size = 0;

  get size(): number {
    return this.#size;
  }

  has(key: string): boolean {
    return this.get(key) !== undefined;
  }

  get(key: string): V | undefined {
    return this.#furtherMapOf(key)?.get(key) ?? this.#first.get(key);
  }

  set(key: string, value: V): void {
    const map = this.#mapFor(key);
    this.#size -= map.size;
    this.#size += map.set(key, value).size;
  }

  delete(key: string): boolean {
    const found = this.#furtherMapOf(key)?.delete(key) || this.#first.delete(key);
    if (found) this.#size--;
    return found;
  }

  clear(): void {
    for (const map of [this.#first, ...this.#more]) map.clear();
    this.#size = 0;
  }

  /** As with `values`, an entry that is added on the way may be left out. */
  keys(): Iterable<string> {
    return this.#each((map) => map.keys());
  }

  values(): Iterable<V> {
    return this.#each((map) => map.values());
  }

  #each<T>(listOf: (map: Map<string, V>) => Iterable<T>): Iterable<T> {
    return this.#size === this.#first.size ? listOf(this.#first) : chain([this.#first, ...this.#more].map(listOf));
  }

  /** The one that has the key, or else the one with room for it. */
  #mapFor(key: string): Map<string, V> {
    if (this.#first.size < FIRST_SIZE) {
      const further = this.#furtherMapOf(key);
      return further?.has(key) ? further : this.#first;
    }
    if (this.#first.has(key)) return this.#first;
    if (this.#more.length === 0) this.#more = Array.from({ length: MORE_MAPS }, () => new Map());
    return this.#more[placeOf(key)] as Map<string, V>;
  }

  #furtherMapOf(key: string): Map<string, V> | undefined {
    return this.#size === this.#first.size ? undefined : this.#more[placeOf(key)];
  }
}

function placeOf(key: string): number {
  let sum = 0;
  for (let at = 0; at < key.length; at++) sum = (Math.imul(sum, 31) + key.charCodeAt(at)) | 0;
  return (sum >>> 1) % MORE_MAPS;
}

function* chain<T>(lists: Iterable<T>[]): Generator<T> {
  for (const list of lists) yield* list;
}
