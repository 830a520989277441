import { closeSync, fsyncSync, openSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import { dirname, join, resolve } from "node:path";
import { SET_KEYS } from "../../../protocol/sets.ts";
import { type HeldSet, Rules } from "./rules.ts";
import { NOTHING_UNCONFIRMED, type Unconfirmed } from "./unconfirmed.ts";

// The rules in the kernel are kept on disk too, for the gate and for an agent that starts while the service is away.

/** All that the agent knows from the service. */
export interface Knowledge {
  rules: Rules;
  unconfirmed: Unconfirmed;
  /** See `RulesUpdate`. Only rules that were migrated have any. */
  admitted: Record<string, string[]>;
}

interface SavedFile {
  format: 2;
  index: number | null;
  sets: [key: string, set: HeldSet][];
  unconfirmed: Unconfirmed;
}

/** The part that we read of the file as release 0.2 wrote it. */
interface FirstFormat {
  format?: undefined;
  selectors: unknown[];
  policies: string[];
  /** The key of the nodes that a receiver admits is `<peers> for <its ID>`. */
  sets: Record<string, string[]>;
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
export function loadRules(directory: string): Knowledge | null {
  let saved: SavedFile | FirstFormat;
  try {
    saved = JSON.parse(readFileSync(rulesPath(directory), "utf8")) as SavedFile | FirstFormat;
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === "ENOENT") return null;
    throw error;
  }
  if (saved.format === undefined) return migrated(saved);
  return { rules: new Rules(saved.index, new Map(saved.sets)), unconfirmed: saved.unconfirmed, admitted: {} };
}

export function saveRules(directory: string, { rules, unconfirmed }: Omit<Knowledge, "admitted">): void {
  const path = rulesPath(directory);
  const saved: SavedFile = { format: 2, index: rules.index, sets: [...rules.sets], unconfirmed };
  const text = JSON.stringify(saved);
  try {
    replaceDurably(path, text);
  } catch {
    // The older rules would bring back, at the next start, access that has ended. An empty file tells the gate that
    // there are rules which it cannot know. On a full disk, it also makes room for a second try.
    writeFileSync(path, "", { mode: 0o600 });
    replaceDurably(path, text);
  }
}

/** After a loss of power, a file that was only renamed can be empty, or be the old one. */
function replaceDurably(path: string, text: string): void {
  writeFileSync(`${path}.new`, text, { mode: 0o600, flush: true });
  renameSync(`${path}.new`, path);
  const directory = openSync(dirname(path), "r");
  try {
    fsyncSync(directory);
  } finally {
    closeSync(directory);
  }
}

/**
 * These rules have no index, so the kernel's tables stay as they are until the service has sent new ones. Meanwhile the
 * gate knows whom to close, and the last valid policies can be handed back.
 */
function migrated({ selectors, policies, sets }: FirstFormat): Knowledge {
  const held = (texts: string[]): HeldSet => ({ version: "", texts });
  const rules = new Rules(
    null,
    new Map([
      [SET_KEYS.governed, held(selectors.map((each) => JSON.stringify(each)))],
      [SET_KEYS.policy("all"), held(policies)],
    ]),
  );
  const admitted: Knowledge["admitted"] = {};
  for (const [key, addresses] of Object.entries(sets)) {
    const [, receiver] = key.split(" for ");
    if (receiver !== undefined) admitted[receiver] = [...(admitted[receiver] ?? []), ...addresses];
  }
  return { rules, unconfirmed: NOTHING_UNCONFIRMED, admitted };
}
