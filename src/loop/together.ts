import { setMaxListeners } from "node:events";

export type Loop = (signal: AbortSignal) => Promise<unknown>;

/** Runs loops until the signal aborts or one of them ends, stops the rest, waits for all, and throws the first error. */
export async function together(signal: AbortSignal, loops: Loop[]): Promise<void> {
  const errors: unknown[] = [];
  await scoped(signal, (scope) =>
    Promise.all(
      loops.map((loop) =>
        loop(scope.signal)
          .catch((error: unknown) => errors.push(error))
          .finally(() => scope.abort()),
      ),
    ),
  );
  if (errors.length > 0) throw errors[0];
}

/**
 * Gives `work` a controller of its own that also aborts with `parent`. `AbortSignal.any` would do, but on Node 20 it
 * leaks into a long-lived parent and can lose a timer to the garbage collector.
 */
export async function scoped<T>(parent: AbortSignal, work: (scope: AbortController) => Promise<T>): Promise<T> {
  const scope = new AbortController();
  setMaxListeners(0, scope.signal);
  const abort = (): void => scope.abort(parent.reason);
  if (parent.aborted) abort();
  parent.addEventListener("abort", abort);
  try {
    return await work(scope);
  } finally {
    parent.removeEventListener("abort", abort);
  }
}
