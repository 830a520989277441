import type { HttpError } from "../../http/errors.ts";
import type { Rights } from "./rights.ts";

/** A token's rights for as long as they hold. Requests that outlast it must end with its `lapse`. */
export class Grant {
  readonly rights: Rights;
  readonly #waiting = new Set<() => void>();
  #lapse: HttpError | null = null;

  constructor(rights: Rights) {
    this.rights = rights;
  }

  /** Null while it holds. */
  get lapse(): HttpError | null {
    return this.#lapse;
  }

  /** Throws a 401, 410 or 503 once it has lapsed. */
  requireValid(): void {
    if (this.#lapse !== null) throw this.#lapse;
  }

  /** How many requests are blocked under it. */
  get waiting(): number {
    return this.#waiting.size;
  }

  /** Calls `wake` if it lapses before the returned function is called. */
  onLapse(wake: () => void): () => void {
    this.#waiting.add(wake);
    return () => this.#waiting.delete(wake);
  }

  end(lapse: HttpError): void {
    this.#lapse = lapse;
    for (const wake of this.#waiting) wake();
  }
}
