// Loaded into the service. On SIGUSR2 it collects all garbage, and prints the bytes that are left in the heap and in buffers.
import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";

process.on("SIGUSR2", () => {
  setFlagsFromString("--expose-gc");
  runInNewContext("gc(); gc()");
  const { heapUsed, external } = process.memoryUsage();
  console.error(`live ${heapUsed + external}`);
});
