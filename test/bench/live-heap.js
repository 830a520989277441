// Loaded into the service. On SIGUSR2 it prints the longest pause of its event loop since the last such signal. It then
// collects all garbage, and prints the bytes that are left in the heap and in buffers.
import { subscribe } from "node:diagnostics_channel";
import { monitorEventLoopDelay } from "node:perf_hooks";
import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";

const pauses = monitorEventLoopDelay({ resolution: 10 });
// Loading the program holds nobody up, so pauses count from its first connection.
subscribe("net.server.socket", () => pauses.enable());

process.on("SIGUSR2", () => {
  const pauseMs = Math.round(pauses.max / 1e6);
  setFlagsFromString("--expose-gc");
  runInNewContext("gc(); gc()");
  const { heapUsed, external } = process.memoryUsage();
  // The collection's own pause is noted at the next tick of the monitor.
  setTimeout(() => {
    pauses.reset();
    console.error(`live ${heapUsed + external} pause ${pauseMs}`);
  }, 50);
});
