import type { Logger } from "pino";
import type { ProbeStatus } from "../../protocol/agent-report.ts";

export interface ProbeOptions {
  /** How long a probe trusts its events before it reads everything again. */
  rescanMs: number;
  log: Logger;
  /** Called when the probe's answer or status may have changed. */
  changed: () => void;
}

const ABSENT = new Set(["ENOENT", "ENOTDIR", "EACCES", "EPERM", "ECONNREFUSED"]);

/** Whether an error says that a file or socket is not there, or not for us. */
export function isAbsent(error: unknown): boolean {
  return ABSENT.has((error as NodeJS.ErrnoException).code ?? "");
}

/** How one probe is doing. */
export class ProbeState {
  /** Null until the first try has finished. */
  status: ProbeStatus | null = null;
  readonly #name: string;
  readonly #log: Logger;
  #worked = false;

  constructor(name: string, log: Logger) {
    this.#name = name;
    this.#log = log;
  }

  ok(message: string | null = null): void {
    this.#worked = true;
    this.#set("ok", message);
  }

  /** A probe that has worked is never `off` again: it has an answer, which stands and must be known as old. */
  fail(message: string, cannotWorkHere: boolean): void {
    this.#set(cannotWorkHere && !this.#worked ? "off" : "failing", message);
  }

  #set(state: ProbeStatus["state"], message: string | null): void {
    if (state === this.status?.state && message === this.status.message) return;
    this.status = { name: this.#name, state, message };
    this.#log[state === "failing" ? "warn" : "info"]({ probe: this.#name, reason: message }, `probe is ${state}`);
  }
}
