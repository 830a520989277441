/**
 * Remembers what one pass has worked out, for the next. A large set that has not changed then stays the same object,
 * and a table skips it without a look.
 */
export class Memo {
  #last = new Map<string, { inputs: unknown[]; value: unknown }>();
  #next = new Map<string, { inputs: unknown[]; value: unknown }>();

  /** Makes the value again only if one of the inputs is not the very same. A key must always give the same type. */
  get<T>(key: string, inputs: unknown[], make: () => T): T {
    const known = this.#next.get(key) ?? this.#last.get(key);
    const isSame = known?.inputs.length === inputs.length && known.inputs.every((input, i) => input === inputs[i]);
    const entry = isSame ? known : { inputs, value: make() };
    this.#next.set(key, entry);
    return entry.value as T;
  }

  /** Forgets all that this pass has not asked for. */
  endPass(): void {
    this.#last = this.#next;
    this.#next = new Map();
  }
}
