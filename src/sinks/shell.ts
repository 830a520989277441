import { spawn } from "node:child_process";
import { once } from "node:events";
import { text } from "node:stream/consumers";

export interface Outcome {
  /** How it failed; null if it did not. */
  failure: string | null;
  stdout: string;
  stderr: string;
}

/** Runs a shell command with `input` on its standard input. Its output is ours, unless it is captured. */
export async function runShell(command: string, input: string, timeoutMs: number, capture = false): Promise<Outcome> {
  const output = capture ? "pipe" : "inherit";
  // Node's "pipe" is a socket, which cannot be opened as /dev/stdin. With `cat` in front it is a real pipe.
  // In a process group of its own, Ctrl-C does not cut it off halfway, and a timeout ends all that it started.
  const child = spawn("/bin/sh", ["-c", 'cat | /bin/sh -c "$0"', command], {
    stdio: ["pipe", output, output],
    detached: true,
  });
  // A command need not read its input.
  child.stdin?.on("error", () => {}).end(input);
  const timer = setTimeout(() => {
    if (child.pid !== undefined && child.exitCode === null) process.kill(-child.pid, "SIGKILL");
  }, timeoutMs);
  try {
    const [[code], stdout, stderr] = await Promise.all([
      once(child, "close") as Promise<[number | null]>,
      child.stdout ? text(child.stdout) : "",
      child.stderr ? text(child.stderr) : "",
    ]);
    const failure = code === null ? `was killed, with a limit of ${timeoutMs / 1000} s` : `exited with status ${code}`;
    return { failure: code === 0 ? null : failure, stdout, stderr };
  } finally {
    clearTimeout(timer);
  }
}
