import { type ChildProcess, spawn } from "node:child_process";
import { readlinkSync } from "node:fs";
import { createInterface } from "node:readline";
import type { Readable } from "node:stream";
import { setTimeout as sleep } from "node:timers/promises";
import { type KernelChange, type Link, parseChange, parseLinks, parseNsid } from "./iproute.ts";

/**
 * The kernel tells a listener about another namespace only once that has an id in the listener's own, and `ip` gives
 * ids only to what is in /run/netns. So this runs in network and mount namespaces of its own, where neither touches
 * the host. Each line of input is a namespace to read; an empty one makes the monitor speak, to show that it listens.
 * The end of input ends it all, so nothing outlives an agent that was killed.
 */
const SCRIPT = `
mount -n -t tmpfs allocwatch /run && mkdir /run/netns && ln -s /proc/self/fd/4 /run/netns/it || exit
ip -oneline monitor link address all-nsid >&3 2>&3 &
exec 3>&-
trap 'kill $!' EXIT
trap exit PIPE TERM
while read -r path; do
  if [ -z "$path" ]; then
    ip address replace 127.0.0.1/8 dev lo
  else
    { ip netns set it auto 2>/dev/null; ip -json netns list && nsenter --net=/run/netns/it ip -details -json address; } 4<"$path"
  fi 2>&1
  echo "end $?"
done`;

/** An answer takes milliseconds, unless the kernel's lock on the network is stuck. */
const TIMEOUT_MS = 10_000;

export class TimeoutError extends Error {}

/** One shell and one `ip monitor`, through which every network namespace is read and then followed. */
export class IpShell {
  /** Why it ended, once it has. */
  ended: Error | null = null;
  readonly #onChange: (change: KernelChange) => void;
  #shell: ChildProcess | undefined;
  #listening = false;
  #complaint = "";
  #answer: string[] = [];
  #asking: { resolve: (lines: string[]) => void; reject: (error: Error) => void } | undefined;

  /** `onChange` is also called at the end, since anything may be missed from then on. */
  constructor(onChange: (change: KernelChange) => void) {
    this.#onChange = onChange;
  }

  async start(): Promise<void> {
    const shell = spawn("unshare", ["--net", "--mount", "--propagation", "slave", "sh", "-c", SCRIPT], {
      stdio: ["pipe", "pipe", "pipe", "pipe"],
      env: { PATH: `${process.env.PATH ?? "/usr/bin:/bin"}:/usr/sbin:/sbin` },
      detached: true,
    });
    this.#shell = shell;
    const [, answers, errors, monitor] = shell.stdio as Readable[];
    lines(answers, (line) => this.#onAnswer(line));
    lines(errors, (line) => {
      this.#complaint ||= line;
    });
    lines(monitor, (line) => this.#onMonitor(line));
    // Ending the input lets the shell finish what it has to say about the failure.
    monitor?.on("close", () => shell.stdin?.end());
    shell.stdin?.on("error", () => {});
    shell.on("exit", () => this.#killAll());
    shell.on("error", (error) => this.stop(error));
    shell.on("close", () => this.stop(new Error(this.#complaint || "ip monitor ended")));

    const deadline = performance.now() + TIMEOUT_MS;
    while (!this.#listening) {
      if (performance.now() > deadline) throw new TimeoutError("ip monitor says nothing");
      await this.#ask("");
      await sleep(10);
    }
  }

  /** Reads the namespace that we hold open as `fd`. Every later change in it is told under the id returned. */
  async read(fd: number): Promise<{ nsid: number; links: Link[] }> {
    const answer = await this.#ask(`/proc/${readlinkSync("/proc/self")}/fd/${fd}`);
    // Anything more is a warning, such as that the list changed while it was read.
    if (answer.length !== 2) throw new Error(answer.find((line) => !line.startsWith("[")) ?? "ip gave no answer");
    return { nsid: parseNsid(answer[0] ?? ""), links: parseLinks(answer[1] ?? "") };
  }

  stop(reason: Error): void {
    if (this.ended) return;
    this.ended = reason;
    if (this.#shell?.exitCode === null && this.#shell.signalCode === null) this.#killAll();
    this.#asking?.reject(reason);
    this.#onChange({ nsid: null, address: null });
  }

  async #ask(line: string): Promise<string[]> {
    if (this.ended) throw this.ended;
    const timer = setTimeout(() => this.stop(new TimeoutError("ip does not answer")), TIMEOUT_MS);
    try {
      return await new Promise((resolve, reject) => {
        this.#asking = { resolve, reject };
        this.#shell?.stdin?.write(`${line}\n`);
      });
    } finally {
      clearTimeout(timer);
    }
  }

  #onAnswer(line: string): void {
    if (!line.startsWith("end ")) {
      this.#answer.push(line);
      return;
    }
    const answer = this.#answer.splice(0);
    if (line === "end 0") this.#asking?.resolve(answer);
    else this.#asking?.reject(new Error(answer.at(-1) ?? "ip failed"));
  }

  #onMonitor(line: string): void {
    if (line.startsWith("[nsid current]")) this.#listening = true;
    else if (this.#listening) this.#onChange(parseChange(line));
    else this.#complaint ||= line;
  }

  #killAll(): void {
    try {
      if (this.#shell?.pid !== undefined) process.kill(-this.#shell.pid, "SIGKILL");
    } catch {
      // They have all gone already.
    }
  }
}

function lines(input: Readable | undefined, onLine: (line: string) => void): void {
  // A broken pipe also ends the shell, which is where it is reported.
  if (input)
    createInterface({ input })
      .on("line", onLine)
      .on("error", () => {});
}
