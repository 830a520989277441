import { onTestFinished } from "vitest";

/** Stops `performance.now` for this test, so that it alone says how long work takes. Gives the way to advance it. */
export function stopClock() {
  const { now } = performance;
  let nowMs = performance.now();
  // A spy would record each of many thousands of calls.
  performance.now = () => nowMs;
  onTestFinished(() => {
    performance.now = now;
  });
  return (ms) => {
    nowMs += ms;
  };
}
