import {
  appendFileSync,
  closeSync,
  fsyncSync,
  openSync,
  readFileSync,
  renameSync,
  statSync,
  writeFileSync,
} from "node:fs";
import { dirname, join, resolve } from "node:path";
import { isDeepStrictEqual } from "node:util";
import { SET_KEYS } from "../../../protocol/sets.ts";
import type { SetChange } from "../../../protocol/stream.ts";
import { type HeldSet, Rules } from "./rules.ts";
import { changesBetween, withChanges } from "./set-changes.ts";
import { NOTHING_UNCONFIRMED, type Unconfirmed } from "./unconfirmed.ts";

// The rules in the kernel are kept on disk too, for the gate and for an agent that starts while the service is away.
// On a large cluster they are megabytes, and change with every start. So the file's first line has them whole, and each
// further line has what has changed since.

/** The file is written anew once its further lines would be more than this share of the first. */
const MAX_GROWTH = 1 / 4;

/** All that the agent knows from the service. */
export interface Knowledge {
  rules: Rules;
  unconfirmed: Unconfirmed;
  /** See `RulesUpdate`. Only rules that were migrated have any. */
  admitted: Record<string, string[]>;
}

type Saved = Omit<Knowledge, "admitted">;

interface FirstLine {
  format: 2;
  index: number | null;
  sets: [key: string, set: HeldSet][];
  unconfirmed: Unconfirmed;
}

interface FurtherLine extends Pick<FirstLine, "index" | "unconfirmed"> {
  changes: SetChange[];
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
  let text: string;
  try {
    text = readFileSync(rulesPath(directory), "utf8");
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === "ENOENT") return null;
    throw error;
  }
  const [firstLine = "", ...rest] = text.split("\n");
  const first = JSON.parse(firstLine) as FirstLine | FirstFormat;
  if (first.format === undefined) return migrated(first);
  // A line that lacks its end is still being written, or was when the node went down. Its index has not been confirmed.
  const further = rest.slice(0, -1).map((line) => JSON.parse(line) as FurtherLine);
  const { index, unconfirmed } = further.at(-1) ?? first;
  const sets = withChanges(
    new Map(first.sets),
    further.flatMap(({ changes }) => changes),
  );
  return { rules: new Rules(index, sets), unconfirmed, admitted: {} };
}

/** Keeps the file equal to the agent's rules. */
export class RulesFile {
  readonly #directory: string;
  /** What we have last written. Null before the first time, and after a failure. */
  #written: { saved: Saved; bytes: number; maxBytes: number } | null = null;

  constructor(directory: string) {
    this.#directory = directory;
  }

  /** They are on the disk when this returns. */
  save(saved: Saved): void {
    const last = this.#written?.saved;
    if (last?.rules.sets === saved.rules.sets && isDeepStrictEqual(last.unconfirmed, saved.unconfirmed)) return;
    if (this.#append(saved)) return;
    this.#written = null;
    const bytes = saveRules(this.#directory, saved);
    this.#written = { saved, bytes, maxBytes: bytes * (1 + MAX_GROWTH) };
  }

  /** False if the file must be written anew: it is too long, it is not as we left it, or the disk refuses. */
  #append(saved: Saved): boolean {
    const [written, path] = [this.#written, rulesPath(this.#directory)];
    if (written === null) return false;
    const { rules, unconfirmed } = saved;
    const changes = changesBetween(written.saved.rules.sets, rules.sets);
    const line = `${JSON.stringify({ index: rules.index, changes, unconfirmed } satisfies FurtherLine)}\n`;
    const bytes = written.bytes + Buffer.byteLength(line);
    try {
      if (bytes > written.maxBytes || statSync(path).size !== written.bytes) return false;
      appendFileSync(path, line, { flush: true });
    } catch {
      return false;
    }
    this.#written = { ...written, saved, bytes };
    return true;
  }
}

/** Writes the file anew, and gives its size. */
export function saveRules(directory: string, { rules, unconfirmed }: Saved): number {
  const path = rulesPath(directory);
  const first: FirstLine = { format: 2, index: rules.index, sets: [...rules.sets], unconfirmed };
  const text = `${JSON.stringify(first)}\n`;
  try {
    replaceDurably(path, text);
  } catch {
    // The older rules would bring back, at the next start, access that has ended. An empty file tells the gate that
    // there are rules which it cannot know. On a full disk, it also makes room for a second try.
    writeFileSync(path, "", { mode: 0o600 });
    replaceDurably(path, text);
  }
  return Buffer.byteLength(text);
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
