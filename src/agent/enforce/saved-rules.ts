import { readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import type { Governed, NodeRules } from "../../protocol/node-rules.ts";

// The latest rules are kept on disk, for the gate and for an agent that starts while the service is away.

/** A node's rules with nothing left out as unchanged. */
export interface Rules extends NodeRules {
  sets: Record<string, NonNullable<NodeRules["sets"][string]>>;
  endpointSets: Record<string, NonNullable<NodeRules["endpointSets"][string]>>;
  selectors: Governed[];
  policies: string[];
}

/** Where the Nomad client keeps what we read, and where we keep our own files. */
export interface Directories {
  nomadState: string;
  own: string;
}

/** Ours is inside the client's data_dir, so that it lasts exactly as long as the node's identity and allocations. */
export function directoriesOf({
  nomadDataDir,
  nomadStateDir,
}: {
  nomadDataDir: string;
  nomadStateDir?: string;
}): Directories {
  return {
    nomadState: resolve(nomadStateDir ?? join(nomadDataDir, "client")),
    own: resolve(nomadDataDir, "allocwatch"),
  };
}

export function rulesPath(directory: string): string {
  return join(directory, "rules.json");
}

/** Null if none have been saved. */
export function loadRules(directory: string): Rules | null {
  try {
    return JSON.parse(readFileSync(rulesPath(directory), "utf8")) as Rules;
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === "ENOENT") return null;
    throw error;
  }
}

export function saveRules(directory: string, rules: Rules): void {
  const path = rulesPath(directory);
  try {
    writeFileSync(`${path}.new`, JSON.stringify(rules), { mode: 0o600 });
    renameSync(`${path}.new`, path);
  } catch (error) {
    // The older rules would bring back, at the next start, a right that has ended.
    rmSync(path, { force: true });
    throw error;
  }
}
