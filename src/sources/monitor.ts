import type { Logger } from "pino";
import type { SourceStatus, Unread } from "../model/status.ts";
import { describeError } from "../util/errors.ts";

/** Past this many, the allocations that cannot be read are not named one by one, and the whole source is stale. */
const MAX_UNREAD = 1_000;

/** How one source is doing. It is made of parts that fail on their own: a watch, or one node or allocation. */
export class Monitor {
  readonly #name: SourceStatus["name"];
  readonly #log: Logger;
  readonly #changed: () => void;
  /** The parts that are not well. A null error: the first answer is still to come. Null nodes: all of them. */
  readonly #unwell = new Map<string, { error: string | null; nodes: string[] | null }>();
  /** The parts that are the reading of one allocation, and that fail. */
  readonly #unread = new Map<string, { error: string; allocation: Unread }>();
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
    this.#unwell.set(part, { error: null, nodes: isNode ? [part] : null });
    this.#changed();
  }

  answered(): void {
    this.#answeredAtMs = Date.now();
  }

  ok(part: string): void {
    this.answered();
    if (this.#unwell.get(part)?.error) this.#log.info({ part }, `${this.#name} answers again`);
    this.forget(part);
  }

  /** `stale` lists the nodes that depend on the part. True means that the part is one node; false, that all do. */
  fail(part: string, cause: unknown, stale: boolean | string[] = false): void {
    const error = describeError(cause);
    const nodes = stale === true ? [part] : stale || null;
    const before = this.#unwell.get(part);
    this.#unwell.set(part, { error, nodes });
    if (!before?.error) {
      this.#log.warn({ part, error }, `${this.#name} is failing: its last evidence stands, and we keep trying`);
    }
    if (!before?.error || before.nodes?.join() !== nodes?.join()) this.#changed();
  }

  /** One allocation cannot be read. Only the selections that could hold it are stale, until the part is `ok`. */
  failAllocation(part: string, cause: unknown, { id, namespace, job, group, nodeId, nodeName }: Unread): void {
    const error = describeError(cause);
    const known = this.#unread.has(part);
    this.#unread.set(part, { error, allocation: { id, namespace, job, group, nodeId, nodeName } });
    if (known) return;
    if (this.#unread.size <= MAX_UNREAD) {
      this.#log.warn({ part, error }, "an allocation cannot be read: its last evidence stands, and we keep trying");
    }
    this.#changed();
  }

  forget(part: string): void {
    if (this.#unwell.delete(part) || this.#unread.delete(part)) this.#changed();
  }

  status(): SourceStatus {
    // The message has room for one cause, and that of one node must not hide that of the whole source.
    const unwell = [...this.#unwell].sort(([, a], [, b]) => Number(a.nodes !== null) - Number(b.nodes !== null));
    const unread = [...this.#unread.values()];
    const errors = [
      ...unwell.flatMap(([, { error }]) => error ?? []),
      ...unread.map(({ error, allocation }) => `allocation ${allocation.id}: ${error}`),
    ];
    const partial = unread.length <= MAX_UNREAD && unwell.every(([, { nodes }]) => nodes !== null);
    const nodes = [
      ...unwell.flatMap(([, { nodes }]) => nodes ?? []),
      ...unread.flatMap(({ allocation }) => allocation.nodeId ?? []),
    ];
    const more = errors.length > 1 ? ` (and ${errors.length - 1} more)` : "";
    return {
      name: this.#name,
      state: errors.length > 0 ? "failing" : unwell.length > 0 ? "starting" : "ok",
      message: errors.length > 0 ? `${errors[0]}${more}` : this.note,
      answeredAt: this.#answeredAtMs === null ? null : new Date(this.#answeredAtMs).toISOString(),
      nodes: partial ? [...new Set(nodes)] : null,
      ...(partial && unread.length > 0 && { unread: unread.map(({ allocation }) => allocation) }),
    };
  }
}
