/** Something that happens once, such as a first list. Any number of loops can wait for it. */
export class Latch {
  readonly #opened = new AbortController();

  get isOpen(): boolean {
    return this.#opened.signal.aborted;
  }

  open(): void {
    this.#opened.abort();
  }

  /** Resolves once it is open, or the signal aborts. */
  async wait(signal: AbortSignal): Promise<void> {
    if (this.isOpen || signal.aborted) return;
    await new Promise<void>((resolve) => {
      signal.addEventListener("abort", () => resolve(), { signal: this.#opened.signal });
      this.#opened.signal.addEventListener("abort", () => resolve());
    });
  }
}
