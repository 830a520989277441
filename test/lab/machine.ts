import { mkdirSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { type Env, Process, type ProcessOptions, type ProcessOwner, run } from "./process.ts";

/** What a machine, and whatever is started on one, needs of the lab. */
export interface MachineOwner extends ProcessOwner {
  readonly directory: string;
  readonly processes: Process[];
  freePort(): Promise<number>;
  uniqueName(stem: string): string;
  onClose(closer: () => unknown): void;
}

/** A place to run programs: a set of namespaces on the lab's network, or the host itself. */
export class Machine {
  readonly directory: string;

  constructor(
    readonly lab: MachineOwner,
    readonly name: string,
    readonly address: string,
    /** The words that put a command on this machine; none for the host. */
    readonly enter: string[] = [],
  ) {
    this.directory = join(lab.directory, name);
    mkdirSync(this.directory, { recursive: true });
  }

  get isolated() {
    return this.enter.length > 0;
  }

  /** A port to listen on: the usual one where the machine has its own network, else a free one. */
  async port(usual: number) {
    return this.isolated ? usual : this.lab.freePort();
  }

  /** Writes a file in the machine's directory, and gives its path. */
  write(name: string, content: string, mode = 0o644) {
    this.lab.assertOpen();
    const path = join(this.directory, name);
    mkdirSync(dirname(path), { recursive: true });
    writeFileSync(path, content, { mode });
    return path;
  }

  run(argv: string[], env?: Env) {
    return run([...this.enter, ...argv], env);
  }

  start(argv: string[], options: ProcessOptions = {}) {
    const env = { XDG_STATE_HOME: join(this.directory, this.lab.uniqueName("state")), ...options.env };
    const process = new Process([...this.enter, ...argv], { ...options, env }, this.lab);
    this.lab.processes.push(process);
    return process.start();
  }

  /** Drops all traffic between this machine and the others. Resolves with the function that heals it. */
  async partitionFrom(...others: Machine[]) {
    const route = async (verb: string) => {
      for (const other of others) {
        await this.run(["ip", "route", verb, "blackhole", other.address]);
        await other.run(["ip", "route", verb, "blackhole", this.address]);
      }
    };
    if (![this, ...others].every((machine) => machine.isolated)) throw new Error("The host cannot be partitioned");
    await route("add");
    return () => route("del");
  }
}
