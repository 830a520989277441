import { readFileSync } from "node:fs";
import { networkInterfaces } from "node:os";
import { join } from "node:path";
import { pause } from "../../loop/pause.ts";
import { Retries } from "../../loop/retries.ts";
import { together } from "../../loop/together.ts";
import { Wakeup } from "../../loop/wakeup.ts";
import { canonicalIp } from "../../model/ip.ts";
import { CLIENT_STATE_PROBE } from "../../protocol/agent-report.ts";
import { describeError } from "../../util/errors.ts";
import { withFile } from "./bolt.ts";
import { watchDirectory } from "./directory.ts";
import { isAbsent, type ProbeOptions, ProbeState } from "./probe.ts";
import { type ClientState, readState, type StoredTask } from "./state-file.ts";

const FILE = "state.db";
const NO_FILE_ADVICE =
  "Give the client's data_dir as --nomad-data-dir. `nomad agent -dev` keeps its state in memory, and writes no such file";
/** Nomad commits a dozen times for each task that starts. Resting this much longer than a read took bounds our share. */
const REST_FACTOR = 20;
const MAX_REST_MS = 300;

/** Follows the tasks and the checks' results in the Nomad client's state. */
export class ClientStateProbe {
  readonly state: ProbeState;
  /** Null until the file has been read. */
  found: (ClientState & { nodeId: string | null }) | null = null;
  readonly #directory: string;
  readonly #options: ProbeOptions;
  readonly #wakeup = new Wakeup();

  constructor(directory: string, options: ProbeOptions) {
    this.state = new ProbeState(CLIENT_STATE_PROBE, options.log);
    this.#directory = directory;
    this.#options = options;
  }

  run(signal: AbortSignal): Promise<void> {
    const changed = (name: string | null): void => {
      if (name === null || name === FILE) this.#wakeup.notify();
    };
    return together(signal, [
      (scope) => watchDirectory(this.#directory, changed, scope),
      (scope) => this.#follow(scope),
    ]);
  }

  async #follow(signal: AbortSignal): Promise<void> {
    const path = join(this.#directory, FILE);
    let stored: StoredTask[] = [];
    const retries = new Retries();
    while (!signal.aborted) {
      const startedAt = performance.now();
      try {
        const state = withFile(path, (readAt) => readState(readAt, stored));
        stored = state.tasks;
        this.found = { ...state, tasks: withoutHostIps(stored), nodeId: readNodeId(this.#directory) };
        this.state.ok(describeUnreadable(state));
        retries.succeeded();
      } catch (error) {
        retries.failed();
        const advice = (error as NodeJS.ErrnoException).code === "ENOENT" ? `. ${NO_FILE_ADVICE}` : "";
        this.state.fail(`cannot read ${path}: ${describeError(error)}${advice}`, isAbsent(error));
      }
      this.#options.changed();
      await pause(Math.min(REST_FACTOR * (performance.now() - startedAt), MAX_REST_MS), signal);
      await this.#wakeup.wait(signal, retries.failing ? retries.waitMs : this.#options.rescanMs);
    }
  }
}

/** Nomad writes this file beside its state, before it registers the node. */
function readNodeId(directory: string): string | null {
  try {
    return readFileSync(join(directory, "client-id"), "utf8").trim().toLowerCase() || null;
  } catch {
    return null;
  }
}

function describeUnreadable({ unreadable: [first, ...others] }: ClientState): string | null {
  if (first === undefined) return null;
  const more = others.length > 0 ? ` (and ${others.length} more)` : "";
  return `cannot decode the state of the task ${first.task} of ${first.allocationId}${more}`;
}

/** A driver may give the node's own address for a task that shares the node's network. */
function withoutHostIps(tasks: StoredTask[]): StoredTask[] {
  if (!tasks.some((task) => task.driverNetwork?.ip)) return tasks;
  const own = new Set(Object.values(networkInterfaces()).flatMap((all = []) => all.map((a) => canonicalIp(a.address))));
  return tasks.map((task) =>
    task.driverNetwork && own.has(task.driverNetwork.ip)
      ? { ...task, driverNetwork: { ...task.driverNetwork, ip: null } }
      : task,
  );
}
