import { statSync } from "node:fs";
import type { Container } from "./docker-api.ts";

/** The containers that the gate has told us of. Each stands in until its engine lists it, or its process ends. */
export class StartingContainers {
  readonly #containers = new Map<string, { container: Container; path: string; inode: number }>();
  readonly #changed: () => void;

  constructor(changed: () => void) {
    this.#changed = changed;
  }

  /** False if we cannot see its process, as from another PID namespace. */
  add({ id, name, pid, onHost }: { id: string; name: string; pid: number; onHost: boolean }, inode: number): boolean {
    const path = `/proc/${pid}/ns/net`;
    if (inodeAt(path) !== inode) return false;
    const container = {
      id,
      name,
      startedAt: new Date().toISOString(),
      networkMode: onHost ? "host" : "default",
      sandbox: onHost ? null : path,
      processNamespace: null,
      runtime: null,
      // Until the engine names its networks, the feed takes their scope from the job.
      networks: [],
    };
    this.#containers.set(id, { container, path, inode });
    this.#changed();
    return true;
  }

  /** The running containers, and those that are about to run. */
  with(running: Container[]): Container[] {
    for (const { id } of running) this.#containers.delete(id);
    for (const [id, { path, inode }] of this.#containers) if (inodeAt(path) !== inode) this.#containers.delete(id);
    return [...running, ...Array.from(this.#containers.values(), ({ container }) => container)];
  }
}

function inodeAt(path: string): number | null {
  try {
    return statSync(path).ino;
  } catch {
    return null;
  }
}
