import { type ChildProcess, spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import type { Socket } from "node:net";

// To start a program, Node forks itself, which takes longer than most of nft's work and stops the event loop meanwhile.
// So programs are started by a few small shells that stay. A shell ends with its input, and so with us.

/** A service's PATH often lacks the sbin directories, and we read some of the programs' messages. */
export const ENVIRONMENT = { PATH: `${process.env.PATH ?? "/usr/bin:/bin"}:/usr/sbin:/sbin`, LC_ALL: "C" };
const MAX_IDLE = 5;

export interface Outcome {
  /** Null if it was ended from outside, or took too long. */
  code: number | null;
  stdout: string;
  stderr: string;
}

const idle = new Set<Shell>();

/** Runs a program to its end. One that succeeds must have read all of its input. */
export async function runProgram(argv: string[], input: string | undefined, timeoutMs: number): Promise<Outcome> {
  const [shell = new Shell()] = idle;
  idle.delete(shell);
  const outcome = await shell.run(argv, input, timeoutMs);
  const isClean = outcome.code === 0 || (outcome.code !== null && input === undefined);
  if (isClean && idle.size < MAX_IDLE) idle.add(shell);
  else shell.end();
  return outcome;
}

class Shell {
  readonly #process: ChildProcess;
  readonly #pipes: [commands: Socket, stdout: Socket, stderr: Socket, input: Socket];
  /** Ends each of a program's two outputs. No program can know it. */
  readonly #mark = randomUUID();
  #said = { stdout: "", stderr: "" };
  #finish: ((code: number | null) => void) | null = null;

  constructor() {
    this.#process = spawn("sh", [], { stdio: ["pipe", "pipe", "pipe", "pipe"], env: ENVIRONMENT, detached: true });
    this.#pipes = this.#process.stdio.slice(0, 4) as [Socket, Socket, Socket, Socket];
    // While a program runs, its timer keeps us alive.
    this.#process.unref();
    for (const pipe of this.#pipes) pipe.unref().on("error", () => {});
    const [, stdout, stderr] = this.#pipes;
    stdout.setEncoding("utf8").on("data", (text: string) => this.#hear("stdout", text));
    stderr.setEncoding("utf8").on("data", (text: string) => this.#hear("stderr", text));
    const ended = (reason: string): void => {
      idle.delete(this);
      this.#said.stderr += reason;
      this.#finish?.(null);
    };
    this.#process.on("error", ({ message }) => ended(message)).on("exit", () => ended("its shell was ended"));
  }

  run(argv: string[], input: string | undefined, timeoutMs: number): Promise<Outcome> {
    const [commands, , , inputs] = this.#pipes;
    const command = argv.map((word) => `'${word.replaceAll("'", "'\\''")}'`).join(" ");
    // Node's pipes are sockets, which nft cannot open as /dev/stdin. With `head` in front it gets a real pipe.
    const fed = input === undefined ? `${command} </dev/null` : `head -c ${Buffer.byteLength(input)} <&3 | ${command}`;
    return new Promise((resolve) => {
      const timer = setTimeout(() => this.#finish?.(null), timeoutMs);
      this.#finish = (code) => {
        clearTimeout(timer);
        const [stdout = "", stderr = ""] = Object.values(this.#said).map((text) => text.split(this.#mark)[0]);
        [this.#finish, this.#said] = [null, { stdout: "", stderr: "" }];
        resolve({ code, stdout, stderr });
      };
      commands.write(`${fed}; printf '${this.#mark}%3s' $?; printf ${this.#mark} >&2\n`);
      if (input !== undefined) inputs.write(input);
    });
  }

  /** Also ends a program that still runs. */
  end(): void {
    const { pid, exitCode, signalCode } = this.#process;
    if (pid !== undefined && exitCode === null && signalCode === null) process.kill(-pid, "SIGKILL");
    for (const pipe of this.#pipes) pipe.destroy();
  }

  #hear(output: "stdout" | "stderr", text: string): void {
    this.#said[output] += text;
    const { stdout, stderr } = this.#said;
    if (stderr.endsWith(this.#mark) && stdout.endsWith(this.#mark, stdout.length - 3)) {
      this.#finish?.(Number(stdout.slice(-3)));
    }
  }
}
