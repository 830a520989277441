import { follow } from "../../loop/follow.ts";
import { scoped, together } from "../../loop/together.ts";
import type { Monitor } from "../monitor.ts";
import type { Catalog } from "./catalog.ts";
import type { CriticalChecks } from "./checks.ts";

/** However busy Consul is, each watch asks at most five times a second. */
const FLOOR_MS = 200;

type Watch = "services" | "checks";

export interface DatacenterListener {
  /** The watch on services has answered. `moved`: some registration may have changed, and Consul does not say which. */
  services(answer: { moved: boolean; afterOutage: boolean }): void;
  /** The watch on checks has answered: see `critical`. */
  checks(): void;
  /** The nodes that are stale while a watch fails; null for all that we follow. */
  dependents(): string[] | null;
}

/** The two blocking queries that tell when a datacenter's nodes must be read again. */
export class Datacenter {
  /** The latest answer of the watch on checks; null before the first. */
  critical: CriticalChecks | null = null;
  readonly #catalog: Catalog;
  readonly #name: string | undefined;
  readonly #monitor: Monitor;
  readonly #listener: DatacenterListener;
  readonly #failing = new Set<Watch>();
  #scope: AbortController | undefined;

  /** Without a name, it is the datacenter of the agent that we ask. */
  constructor(catalog: Catalog, name: string | undefined, monitor: Monitor, listener: DatacenterListener) {
    this.#catalog = catalog;
    this.#name = name;
    this.#monitor = monitor;
    this.#listener = listener;
  }

  async run(signal: AbortSignal): Promise<void> {
    await scoped(signal, (scope) => {
      this.#scope = scope;
      return together(scope.signal, [
        (signal) => this.#watch("services", signal, (previous) => this.#askServices(previous, signal)),
        (signal) => this.#watch("checks", signal, (previous) => this.#askChecks(previous, signal)),
      ]);
    });
  }

  /** Ends `run`. Nothing depends on the watches any more, so their failures are forgotten. */
  retire(): void {
    this.#scope?.abort();
    for (const watch of this.#failing) this.#monitor.forget(this.#part(watch));
  }

  async #askServices(previous: number | undefined, signal: AbortSignal): Promise<number> {
    const index = await this.#catalog.changed(this.#name, previous, signal);
    this.#listener.services({ moved: index !== previous, afterOutage: this.#failing.has("services") });
    return index;
  }

  async #askChecks(previous: number | undefined, signal: AbortSignal): Promise<number> {
    const { index, value } = await this.#catalog.criticalChecks(this.#name, previous, signal);
    this.critical = value;
    this.#listener.checks();
    return index;
  }

  async #watch(watch: Watch, signal: AbortSignal, ask: (previous?: number) => Promise<number>): Promise<void> {
    await follow(signal, {
      floorMs: () => FLOOR_MS,
      failed: (error) => {
        this.#failing.add(watch);
        this.#monitor.fail(this.#part(watch), error, this.#listener.dependents() ?? false);
      },
      ask: async (previous) => {
        const index = await ask(previous);
        this.#failing.delete(watch);
        this.#monitor.ok(this.#part(watch));
        return index;
      },
    });
  }

  #part(watch: Watch): string {
    return `${watch} of ${this.#name ?? "the local datacenter"}`;
  }
}
