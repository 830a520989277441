import { Slices } from "./slices.ts";

/** Runs short pieces of work in the order of their coming. However many come at once, they take a slice at a time. */
export class Turns {
  readonly #slices = new Slices();
  #last: Promise<unknown> = Promise.resolve();

  run<T>(work: () => T): Promise<T> {
    const result = this.#last.then(async () => {
      if (this.#slices.due) await this.#slices.rest();
      return work();
    });
    this.#last = result.then(
      () => {},
      () => {},
    );
    return result;
  }
}
