import { spawn } from "node:child_process";
import { once } from "node:events";

/** Runs a shell command with `input` on its standard input, and our output as its own. Gives how it failed, or null. */
export async function runShell(command: string, input: string, timeoutMs: number): Promise<string | null> {
  // Node's "pipe" is a socket, which cannot be opened as /dev/stdin. With `cat` in front it is a real pipe.
  // In a process group of its own, Ctrl-C does not cut it off halfway, and a timeout ends all that it started.
  const child = spawn("/bin/sh", ["-c", 'cat | /bin/sh -c "$0"', command], {
    stdio: ["pipe", "inherit", "inherit"],
    detached: true,
  });
  // A command need not read its input.
  child.stdin.on("error", () => {}).end(input);
  const timer = setTimeout(() => {
    if (child.pid !== undefined && child.exitCode === null) process.kill(-child.pid, "SIGKILL");
  }, timeoutMs);
  try {
    const [code] = (await once(child, "close")) as [number | null];
    if (code === 0) return null;
    return code === null ? `was killed, with a limit of ${timeoutMs / 1000} s` : `exited with status ${code}`;
  } finally {
    clearTimeout(timer);
  }
}
