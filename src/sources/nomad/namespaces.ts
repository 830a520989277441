import { z } from "zod";
import { blockOn, follow } from "../../loop/follow.ts";
import { Wakeup } from "../../loop/wakeup.ts";
import type { Monitor } from "../monitor.ts";
import type { NomadApi } from "./api.ts";

/** Nomad answers in milliseconds. If it does not, the allocations' poll fails too, and the stream is opened anew. */
const FIRST_ANSWER_MS = 1_000;
/**
 * The list comes from the leader, and the stream from a server that hears of a new namespace later: usually by a tenth
 * of a second. A subscription made at once may therefore still lack it, so another follows after this long.
 */
const FOLLOWER_LAG_MS = 3_000;

/** Follows the list of namespaces, only to tell when there may be a new one. The first list counts too. */
export class Namespaces {
  readonly #api: NomadApi;
  readonly #monitor: Monitor;
  readonly #changed: () => void;
  readonly #asked = new Wakeup();
  /** The index and names of the last list. */
  #known: string | null = null;
  /** When to tell of the last change again, on the monotonic clock. */
  #repeatAt = Number.POSITIVE_INFINITY;

  constructor(api: NomadApi, monitor: Monitor, changed: () => void) {
    this.#api = api;
    this.#monitor = monitor;
    this.#changed = changed;
  }

  /** Resolves once Nomad has answered, has failed to, or is late. */
  async firstAnswer(signal: AbortSignal): Promise<void> {
    await this.#asked.wait(signal, FIRST_ANSWER_MS);
  }

  async run(signal: AbortSignal): Promise<void> {
    await follow(signal, {
      floorMs: () => 250,
      failed: (error) => {
        this.#monitor.fail("namespaces", error);
        this.#asked.notify();
      },
      ask: async (previous) => {
        const waitMs = Math.max(1, Math.ceil(this.#repeatAt - performance.now()));
        const call = { route: "/v1/namespaces", block: blockOn(previous, waitMs), signal };
        const { nomadIndex, rows } = await this.#api.list(call, z.object({ Name: z.string() }));
        // The names alone would not do: a blocked query is answered with the rights that the token had when it began.
        this.#compare(JSON.stringify([nomadIndex, rows]));
        this.#monitor.ok("namespaces");
        this.#asked.notify();
        return nomadIndex;
      },
    });
  }

  #compare(list: string): void {
    if (list !== this.#known) {
      if (this.#known !== null) this.#repeatAt = performance.now() + FOLLOWER_LAG_MS;
      this.#known = list;
      this.#changed();
    } else if (performance.now() >= this.#repeatAt) {
      this.#repeatAt = Number.POSITIVE_INFINITY;
      this.#changed();
    }
  }
}
