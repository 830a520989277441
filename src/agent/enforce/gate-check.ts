import { existsSync, readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import type { WorkloadNamespace } from "../namespaces.ts";

/** What the gate's script leaves for the agent: its own path once Nomad has run it, and a file for each allocation. */
export function gateFiles(ownDirectory: string): { marker: string; passed: string } {
  return { marker: join(ownDirectory, "gate"), passed: join(ownDirectory, "gate-passed") };
}

/** When Nomad was found to use the gate. Null if it never has, or the gate has been removed. */
export function gateInUseSince(ownDirectory: string): number | null {
  const { marker } = gateFiles(ownDirectory);
  try {
    return existsSync(readFileSync(marker, "utf8").trim()) ? statSync(marker).mtimeMs : null;
  } catch {
    return null;
  }
}

/** Tells whether allocations really pass the gate, which a wrong `cni_path` or a network's own list can bypass. */
export class GateCheck {
  readonly #directory: string;
  /** When each group that did not pass got its first address; 0 for the others, and those from before we looked. */
  #bypassedAt: Map<string, number> | null = null;

  constructor(ownDirectory: string) {
    this.#directory = ownDirectory;
  }

  works(namespaces: WorkloadNamespace[]): boolean {
    const before = this.#bypassedAt;
    const { passed } = gateFiles(this.#directory);
    const judge = (id: string): number => (before === null || existsSync(join(passed, id)) ? 0 : Date.now());
    const groups = namespaces.filter(({ task, interfaces }) => task === null && interfaces.length > 0);
    this.#bypassedAt = new Map(groups.map(({ allocationId: id }) => [id, before?.get(id) ?? judge(id)]));
    const since = gateInUseSince(this.#directory);
    return since !== null && [...this.#bypassedAt.values()].every((at) => at < since);
  }
}
