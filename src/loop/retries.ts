import { backoffMs } from "./pause.ts";

/**
 * Whether the server turned a call away (a 429) or cut its connection. That says nothing about what was asked for:
 * the server may be at its limit of connections, or a proxy may have found this one idle.
 */
export function isBusy(error: unknown): boolean {
  return error instanceof Error && "busy" in error && error.busy === true;
}

/** A busy server gets this many further tries, within half a second, before anything is called stale. */
const QUIET_TRIES = 2;

/** Counts the failures in a row of something that is tried until it works. */
export class Retries {
  #failures = 0;
  readonly #capMs: number | undefined;

  constructor(capMs?: number) {
    this.#capMs = capMs;
  }

  /** How many tries in a row have failed. */
  get failures(): number {
    return this.#failures;
  }

  get failing(): boolean {
    return this.#failures > 0;
  }

  /** Counts a failure, and returns whether it must be reported. */
  failed(error?: unknown): boolean {
    return ++this.#failures > QUIET_TRIES || !isBusy(error);
  }

  succeeded(): void {
    this.#failures = 0;
  }

  /** How long to wait before the next try. */
  get waitMs(): number {
    return backoffMs(this.#failures, this.#capMs);
  }
}
