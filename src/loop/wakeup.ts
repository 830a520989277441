/** Wakes one loop. A call while the loop is busy is remembered, and many calls count as one. */
export class Wakeup {
  #due = false;
  #wake: (() => void) | null = null;

  notify(): void {
    this.#due = true;
    this.#wake?.();
  }

  /** Resolves true once notified, and false when the time is up or the signal aborts. */
  async wait(signal: AbortSignal, timeoutMs = Number.POSITIVE_INFINITY): Promise<boolean> {
    if (!this.#due && !signal.aborted) {
      await new Promise<void>((resolve) => {
        const wake = (): void => {
          clearTimeout(timer);
          signal.removeEventListener("abort", wake);
          this.#wake = null;
          resolve();
        };
        const timer = Number.isFinite(timeoutMs) ? setTimeout(wake, Math.max(0, timeoutMs)) : undefined;
        signal.addEventListener("abort", wake);
        this.#wake = wake;
      });
    }
    const due = this.#due;
    this.#due = false;
    return due && !signal.aborted;
  }
}
