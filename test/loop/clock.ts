import { onTestFinished, vi } from "vitest";

/** Switches to a fake clock, and runs the loop until the test ends. */
export function runOnFakeClock(loop: (signal: AbortSignal) => Promise<unknown>) {
  vi.useFakeTimers();
  const stop = new AbortController();
  const running = loop(stop.signal);
  onTestFinished(async () => {
    stop.abort();
    await running;
    vi.useRealTimers();
  });
}

export const pass = (ms: number) => vi.advanceTimersByTimeAsync(ms);

/** A promise that the test resolves. */
export function gate() {
  let open;
  const opened = new Promise<void>((resolve) => {
    open = resolve;
  });
  return { opened, open };
}

export const busy = () => Object.assign(new Error("429"), { busy: true });
