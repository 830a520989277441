import { execFile, spawn, spawnSync } from "node:child_process";
import type { EventEmitter } from "node:events";
import type { Readable } from "node:stream";
import { promisify } from "node:util";
import { SEARCH_PATH } from "./programs.ts";
import { Hopeless, TIMEOUT_MS, until } from "./until.ts";

export type Env = Record<string, string | undefined>;

/** The user's own settings would point the lab's programs at the user's own cluster. */
const FOREIGN = /^(NOMAD_|CONSUL_|ALLOCWATCH_|REDIS_|DOCKER_|VAULT_|STATE_DIRECTORY$|(HTTPS?|ALL)_PROXY$)/i;

export function environment(extra: Env = {}): Env {
  const inherited = Object.entries(process.env).filter(([name]) => !FOREIGN.test(name));
  // Nothing can be made in /dev/null. `Machine.start` gives each process a state directory of its own.
  const own = { PATH: SEARCH_PATH, CHECKPOINT_DISABLE: "1", XDG_STATE_HOME: "/dev/null" };
  return { ...Object.fromEntries(inherited), ...own, ...extra };
}

/** Runs a command to its end and gives its output. Rejects if it fails. */
export async function run([file = "", ...args]: string[], env?: Env) {
  return (await promisify(execFile)(file, args, { env: environment(env), maxBuffer: Infinity })).stdout;
}

export interface ProcessOptions {
  env?: Env;
  /** `start` and `restart` resolve once this holds. */
  ready?: (process: Process) => unknown;
  /** Another's program that ends before it is ready, and has written this, is started again. */
  knownCrash?: RegExp;
}

/** What a process needs of its lab. */
export interface ProcessOwner {
  assertOpen(): void;
  tellJanitor(line: string): void;
}

/** One run of a program. */
export interface Child extends EventEmitter {
  readonly pid?: number | undefined;
  readonly stdout: Readable;
  readonly stderr: Readable;
  kill(signal: NodeJS.Signals): unknown;
}

/** A long-running program. It can be stopped and started again, with the same arguments. */
export class Process {
  /** Standard output and error of every run, interleaved. */
  log = "";
  stdout = "";
  stderr = "";
  /** The exit code of the latest run, or the signal that ended it. */
  exited!: Promise<number | string>;
  running = false;
  protected child!: Child;
  protected timeoutMs = TIMEOUT_MS;

  constructor(
    readonly argv: string[],
    readonly options: ProcessOptions,
    private readonly lab: ProcessOwner,
  ) {}

  /** The program's own id on the host: nsenter forks to enter a PID namespace, and passes on no signal. */
  get pid() {
    const pid = this.child.pid as number;
    if (this.argv[0] !== "nsenter") return pid;
    return Number.parseInt(String(spawnSync("ps", ["-o", "pid=", "--ppid", String(pid)]).stdout), 10) || pid;
  }

  protected spawn(): Child {
    const [file = "", ...args] = this.argv;
    // Detached, so that Ctrl-C reaches only the lab's owner and the janitor finds strays by their process group.
    const child = spawn(file, args, { env: environment(this.options.env), detached: true });
    this.lab.tellJanitor(`started ${child.pid}`);
    return child.on("close", () => this.lab.tellJanitor(`ended ${child.pid}`));
  }

  async start() {
    for (let tries = 1; ; tries++) {
      const from = this.log.length;
      try {
        return await this.#startOnce();
      } catch (error) {
        if (this.running || tries === 3 || !this.options.knownCrash?.test(this.log.slice(from))) throw error;
      }
    }
  }

  async #startOnce() {
    this.lab.assertOpen();
    const child = this.spawn();
    this.child = child;
    this.running = true;
    child.stdout.setEncoding("utf8").on("data", (text) => {
      this.log += text;
      this.stdout += text;
    });
    for (const [emitter, event] of [
      [child.stderr.setEncoding("utf8"), "data"],
      [child, "error"],
    ] as const) {
      emitter.on(event, (text) => {
        this.log += text;
        this.stderr += text;
      });
    }
    this.exited = new Promise((resolve) => {
      child.on("close", (code, signal) => {
        this.running = false;
        resolve(code ?? String(signal));
      });
    });
    const { ready } = this.options;
    if (ready) await this.until(() => ready(this), "it to be ready");
    return this;
  }

  /** Like `until`, but gives up when the process ends, and shows its log. */
  async until<T>(condition: () => T | Promise<T>, what = String(condition), timeoutMs = this.timeoutMs) {
    try {
      return await until(
        () => {
          if (!this.running) throw new Hopeless(`It ended while we waited for ${what}`);
          return condition();
        },
        what,
        timeoutMs,
      );
    } catch (error) {
      throw new Error(`${this.argv.join(" ")}\n${(error as Error).message}\n${this.log.slice(-4000)}`);
    }
  }

  signal(name: NodeJS.Signals) {
    try {
      if (this.running) process.kill(this.pid, name);
    } catch (error) {
      if ((error as NodeJS.ErrnoException).code !== "ESRCH") throw error;
    }
  }

  pause() {
    this.signal("SIGSTOP");
  }

  resume() {
    this.signal("SIGCONT");
    this.child.kill("SIGCONT"); // nsenter stops along with its child.
  }

  /** Resolves with the exit code. */
  async stop(signal: NodeJS.Signals = "SIGTERM") {
    this.signal(signal);
    // nsenter may notice a pause late, and would then sleep through its child's end.
    await until(
      () => {
        this.resume();
        return !this.running;
      },
      `${this.argv.join(" ")} to end on ${signal}`,
      this.timeoutMs,
    );
    return this.exited;
  }

  kill() {
    return this.stop("SIGKILL");
  }

  async restart(signal?: NodeJS.Signals) {
    await this.stop(signal);
    return this.start();
  }
}
