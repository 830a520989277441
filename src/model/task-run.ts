import { z } from "zod";

/** Where a task stands among its restarts. Times are microseconds on its node's clock, 0 for never. */
export interface TaskRun {
  phase: "waiting" | "running" | "dead";
  /** When the latest finished run ended. What started later belongs to the current, or the coming, run. */
  endedUs: number;
}

/** Nomad's `TaskState`. It lives here because the servers' copy and a node's own must be read by the same rule. */
export const taskStateSchema = z.object({
  State: z.string().nullish(),
  StartedAt: z.string().nullish(),
  FinishedAt: z.string().nullish(),
  LastRestart: z.string().nullish(),
  Events: z.array(z.object({ Type: z.string().nullish(), Time: z.number().nullish() })).nullish(),
});

const RUN_ENDING_EVENTS = new Set(["Terminated", "Failed Restoring Task"]);

export function taskRun(state: z.infer<typeof taskStateSchema>): TaskRun {
  let endedUs = Math.max(microseconds(state.LastRestart), microseconds(state.FinishedAt));
  for (const { Type, Time } of state.Events ?? []) {
    if (RUN_ENDING_EVENTS.has(Type ?? "")) endedUs = Math.max(endedUs, Math.floor((Time ?? 0) / 1000));
  }
  if (state.State === "dead") return { phase: "dead", endedUs };
  // The times decide, not `State`: a task that is sitting out its shutdown_delay is `pending` again, and still runs.
  return { phase: microseconds(state.StartedAt) > endedUs ? "running" : "waiting", endedUs };
}

/** Reads an RFC 3339 time. Go's zero time, and anything unreadable, is 0. */
export function microseconds(time: string | null | undefined): number {
  const ms = Date.parse(time ?? "");
  if (!(ms > 0)) return 0;
  return ms * 1000 + Number((/\.\d{3}(\d{1,3})/.exec(time ?? "")?.[1] ?? "").padEnd(3, "0"));
}
