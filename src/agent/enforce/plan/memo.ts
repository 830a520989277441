import { asEdit } from "../../../util/list-diff.ts";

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

  /**
   * As `texts.map(make)`. While the inputs are the same, `make` is asked only about the texts that are new, if those come
   * last. The result is the very same for the same `texts`.
   */
  map<T>(key: string, inputs: unknown[], texts: readonly string[], make: (text: string) => T): readonly T[] {
    const last = this.get(key, inputs, (): { texts: readonly string[]; values: T[] } => ({ texts: [], values: [] }));
    if (last.texts === texts) return last.values;
    const { stays, appended } = asEdit(last.texts, texts);
    const values = last.values.filter((_, at) => stays[at]).concat(appended.map((text) => make(text)));
    Object.assign(last, { texts, values });
    return values;
  }

  /** Forgets all that this pass has not asked for. */
  endPass(): void {
    this.#last = this.#next;
    this.#next = new Map();
  }
}
