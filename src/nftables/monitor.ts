import { spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";
import { pause } from "../loop/pause.ts";
import { ENVIRONMENT } from "./shell.ts";

const RESTART_MS = 1_000;

/** Tells the name of each table of our namespace that loses a rule, whoever deleted it. Flushing the ruleset does too. */
export async function watchDeletions(deleted: (table: string) => void, signal: AbortSignal): Promise<void> {
  while (!signal.aborted) {
    // The shell ends nft when our end of the pipe closes, also if we are killed.
    const script =
      "exec 3<&0; nft monitor destroy rules & pid=$!; { read -r _ <&3; kill $pid; } >/dev/null & wait $pid";
    const child = spawn("sh", ["-c", script], {
      stdio: ["pipe", "pipe", "ignore"],
      env: ENVIRONMENT,
    });
    const stop = (): void => void child.stdin.destroy();
    signal.addEventListener("abort", stop);
    createInterface({ input: child.stdout }).on("line", (line) => {
      const [, table] = /^delete rule \w+ (\S+)/.exec(line) ?? [];
      if (table !== undefined) deleted(table);
    });
    await once(child, "exit").catch(() => {});
    signal.removeEventListener("abort", stop);
    stop();
    await pause(RESTART_MS, signal);
  }
}
