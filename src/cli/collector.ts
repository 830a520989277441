import { subscribe } from "node:diagnostics_channel";
import { setFlagsFromString } from "node:v8";

/**
 * For a command that holds a whole cluster. V8 lets the heap grow to as much as four times what is in use before it
 * collects. Packed records are quick to collect, so collecting more often costs little.
 */
export function keepHeapSmall(): void {
  setFlagsFromString("--heap-growing-percent=25");
  subscribe("undici:request:headers", releaseHeaders);
}

/**
 * undici collects an answer's headers in an array that it made after the answer before, and that has grown old during
 * a long poll. They are views of the bytes that came in, and would keep all of those until a full collection.
 */
function releaseHeaders(message: unknown): void {
  const { headers } = (message as { response: { headers: Buffer[] } }).response;
  // They are read just after this call.
  queueMicrotask(() => (headers.length = 0));
}
