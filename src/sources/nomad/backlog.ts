import { LargeMap } from "../../util/large-map.ts";
import type { Monitor } from "../monitor.ts";

/**
 * The reads that a list has called for, until each has had a first try. A collection is current again only once its
 * list has caught up and its backlog is empty. A read that fails leaves the backlog too: it is then stale by itself.
 */
export class Backlog {
  readonly #monitor: Monitor;
  readonly #part: string;
  readonly #emptied: () => void;
  readonly #ids = new LargeMap<true>();
  #caughtUp = false;

  /** `emptied` is called whenever all that the lists have added has been tried. */
  constructor(monitor: Monitor, part: string, emptied: () => void = () => {}) {
    this.#monitor = monitor;
    this.#part = part;
    this.#emptied = emptied;
    monitor.expect(part);
  }

  get empty(): boolean {
    return this.#ids.size === 0;
  }

  add(ids: Iterable<string>): void {
    for (const id of ids) this.#ids.set(id, true);
    this.#check();
  }

  tried(id: string): void {
    if (this.#ids.delete(id)) this.#check();
  }

  listFailed(error: unknown): void {
    this.#caughtUp = false;
    this.#monitor.fail(this.#part, error);
  }

  listCaughtUp(): void {
    this.#caughtUp = true;
    this.#check();
  }

  #check(): void {
    if (!this.empty) return;
    this.#emptied();
    if (this.#caughtUp) this.#monitor.ok(this.#part);
  }
}
