import { setFlagsFromString } from "node:v8";

/**
 * For a command that holds a whole cluster. V8 lets the heap grow to as much as four times what is in use before it
 * collects. Packed records are quick to collect, so collecting more often costs little.
 */
export function keepHeapSmall(): void {
  setFlagsFromString("--heap-growing-percent=25");
}
