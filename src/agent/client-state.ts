import { closeSync, constants, openSync, readSync } from "node:fs";
import { networkInterfaces } from "node:os";
import { join } from "node:path";
import { backoffMs, pause } from "../loop/pause.ts";
import { together } from "../loop/together.ts";
import { Wakeup } from "../loop/wakeup.ts";
import { CLIENT_STATE_PROBE } from "../model/agent-report.ts";
import { describeError } from "../model/errors.ts";
import { canonicalIp } from "../model/ip.ts";
import { type ReadAt, TornReadError } from "./bolt.ts";
import { watchDirectory } from "./directory.ts";
import { Health, isAbsent, type ProbeOptions } from "./probe.ts";
import { readTasks, type StoredTask } from "./state-file.ts";

const FILE = "state.db";
/** A torn read is ordinary while Nomad is busy. This many in a row take about a second, and mean that we are behind. */
const MAX_TORN_READS = 30;
const MAX_TORN_PAUSE_MS = 50;
/** Nomad commits a dozen times for each task that starts. Resting this much longer than a read took bounds our share. */
const REST_FACTOR = 20;
const MAX_REST_MS = 300;

/** Follows the tasks in the Nomad client's state. */
export class ClientStateProbe {
  readonly health: Health;
  tasks: StoredTask[] = [];
  readonly #directory: string;
  readonly #options: ProbeOptions;
  readonly #wakeup = new Wakeup();

  constructor(directory: string, options: ProbeOptions) {
    this.health = new Health(CLIENT_STATE_PROBE, options.log);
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
    let failures = 0;
    let tornReads = 0;
    while (!signal.aborted) {
      const startedAt = performance.now();
      try {
        stored = readFile(path, stored);
        this.tasks = withoutHostIps(stored);
        this.health.ok();
        failures = tornReads = 0;
      } catch (error) {
        if (error instanceof TornReadError && ++tornReads < MAX_TORN_READS) {
          await pause(Math.random() * MAX_TORN_PAUSE_MS, signal);
          continue;
        }
        failures++;
        this.health.fail(`cannot read ${path}: ${describeError(error)}`, isAbsent(error));
      }
      this.#options.changed();
      await pause(Math.min(REST_FACTOR * (performance.now() - startedAt), MAX_REST_MS), signal);
      await this.#wakeup.wait(signal, failures > 0 ? backoffMs(failures) : this.#options.rescanMs);
    }
  }
}

function readFile(path: string, before: StoredTask[]): StoredTask[] {
  const fd = openSync(path, constants.O_RDONLY | constants.O_NONBLOCK);
  const readAt: ReadAt = (position, length) => {
    const bytes = Buffer.allocUnsafe(length);
    return bytes.subarray(0, readSync(fd, bytes, 0, length, position));
  };
  try {
    return readTasks(readAt, before);
  } finally {
    closeSync(fd);
  }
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
