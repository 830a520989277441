import type { Logger } from "pino";
import { describeError } from "../model/errors.ts";
import type { SourceStatus } from "../model/status.ts";

/** How one source is doing. It is made of parts that fail on their own: a watch, or the reading of one node. */
export class Monitor {
  readonly #name: SourceStatus["name"];
  readonly #log: Logger;
  readonly #changed: () => void;
  /** The parts that are not well. A null error means that the first answer is still to come. */
  readonly #unwell = new Map<string, { error: string | null; isNode: boolean }>();
  #answeredAtMs: number | null = null;
  /** Worth telling, though nothing is stale. */
  note: string | null = null;

  constructor(name: SourceStatus["name"], log: Logger, changed: () => void) {
    this.#name = name;
    this.#log = log.child({ source: name });
    this.#changed = changed;
  }

  /** Whether some part has neither answered nor failed yet. */
  get awaited(): boolean {
    return [...this.#unwell.values()].some(({ error }) => error === null);
  }

  expect(part: string, isNode = false): void {
    this.#unwell.set(part, { error: null, isNode });
    this.#changed();
  }

  ok(part: string): void {
    this.#answeredAtMs = Date.now();
    if (this.#unwell.get(part)?.error) this.#log.info({ part }, `${this.#name} answers again`);
    this.forget(part);
  }

  fail(part: string, cause: unknown, isNode = false): void {
    const error = describeError(cause);
    const before = this.#unwell.get(part)?.error;
    this.#unwell.set(part, { error, isNode });
    if (before) return;
    this.#log.warn({ part, error }, `${this.#name} is failing: its last evidence stands, and we keep trying`);
    this.#changed();
  }

  forget(part: string): void {
    if (this.#unwell.delete(part)) this.#changed();
  }

  status(): SourceStatus {
    // The message has room for one cause, and that of one node must not hide that of the whole source.
    const unwell = [...this.#unwell].sort(([, a], [, b]) => Number(a.isNode) - Number(b.isNode));
    const errors = unwell.flatMap(([, { error }]) => error ?? []);
    const more = errors.length > 1 ? ` (and ${errors.length - 1} more)` : "";
    return {
      name: this.#name,
      state: errors.length > 0 ? "failing" : unwell.length > 0 ? "starting" : "ok",
      message: errors.length > 0 ? `${errors[0]}${more}` : this.note,
      answeredAt: this.#answeredAtMs === null ? null : new Date(this.#answeredAtMs).toISOString(),
      nodes: unwell.every(([, { isNode }]) => isNode) ? unwell.map(([part]) => part) : null,
    };
  }
}
