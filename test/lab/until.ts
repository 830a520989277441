import { setTimeout as sleep } from "node:timers/promises";
import { inspect } from "node:util";

/** Generous, because it only bounds a failure: a loaded machine must not turn slowness into one. */
export const TIMEOUT_MS = Number(process.env.LAB_TIMEOUT_S ?? 60) * 1000;
const POLL_MS = 50;

/** Thrown by a condition that can no longer come true, to end the wait at once. */
export class Hopeless extends Error {}

/**
 * Resolves with the first result of `condition` that is not false, null, 0 or "". A condition that throws is tried
 * again, and one that returns undefined has not come true: end a block of `expect`s with `return true`, or use
 * `eventually`.
 */
export async function until<T>(condition: () => T | Promise<T>, what = String(condition), timeoutMs = TIMEOUT_MS) {
  const failure = new Error(); // Made here so that its stack names the caller.
  const expired = new AbortController();
  const timer = setTimeout(() => expired.abort(), timeoutMs);
  const deadline = new Promise<undefined>((resolve) =>
    expired.signal.addEventListener("abort", () => resolve(undefined)),
  );
  let last = "it never answered";
  try {
    while (!expired.signal.aborted) {
      try {
        const value = await Promise.race([condition(), deadline]);
        if (value) return value as Exclude<NonNullable<T>, false>;
        if (!expired.signal.aborted) last = `it last gave ${inspect(value)}`;
      } catch (error) {
        if (error instanceof Hopeless) throw error;
        last = `it last threw ${error}`;
        failure.cause = error;
      }
      await sleep(POLL_MS);
    }
  } finally {
    clearTimeout(timer);
  }
  failure.message = `Waited ${timeoutMs / 1000} s for ${what}; ${last}`;
  throw failure;
}

/** Runs `assertions` until they stop throwing, and resolves with what they return. */
export async function eventually<T>(assertions: () => T | Promise<T>, timeoutMs = TIMEOUT_MS) {
  const [value] = await until(async () => [await assertions()] as const, String(assertions), timeoutMs);
  return value;
}
