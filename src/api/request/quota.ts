import { HttpError } from "../../http/errors.ts";

/** A number of places. Whoever asks for one more gets a 429. */
export class Quota {
  readonly #places: number;
  readonly #what: string;
  #taken = 0;

  /** `what` follows the number in the refusal. */
  constructor(places: number, what: string) {
    this.#places = places;
    this.#what = what;
  }

  /** Takes a place until the returned function is called. */
  take(): () => void {
    if (this.#taken >= this.#places) throw new HttpError(429, "too_many_queries", `${this.#places} ${this.#what}`);
    this.#taken++;
    return () => void this.#taken--;
  }
}
