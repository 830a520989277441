import { compareText } from "../model/record.ts";
import type { Sink } from "./keep.ts";
import { runShell } from "./shell.ts";

/** Runs a command with the whole selection on its standard input, in the form of `/v1/allocations`. */
export function commandSink(command: string, timeoutMs: number): Sink {
  let toldStale = false;
  return {
    maxRetryMs: 30_000,
    async apply({ index, stale, allocations }, changed) {
      // An outage alone reloads nothing. But a command that passed over stale input must hear when it is good again.
      if (!changed && (stale || !toldStale)) return;
      toldStale = stale;
      const sorted = [...allocations.values()].sort((a, b) => compareText(a.id, b.id));
      const input = `${JSON.stringify({ index, stale, allocations: sorted })}\n`;
      const failure = await runShell(command, input, timeoutMs);
      if (failure !== null) throw new Error(`the command ${failure}`);
    },
  };
}
