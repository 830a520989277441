import type { Files } from "./files.ts";
import { SETTINGS_DIRECTORY } from "./settings.ts";

export const MANIFEST_PATH = `${SETTINGS_DIRECTORY}/installed.json`;

interface Saved {
  /** The files and directories that were not there before. */
  made: string[];
  /** Other programs' files, by path. Null is no file. */
  edits: Record<string, { before: string | null; after: string | null }>;
}

/** What `install` has done, so that `uninstall` can leave the machine as it was. Each note is saved before its change. */
export class Manifest {
  readonly #files: Files;
  readonly #saved: Saved;

  constructor(files: Files) {
    this.#files = files;
    this.#saved = JSON.parse(files.read(MANIFEST_PATH) ?? '{ "made": [], "edits": {} }') as Saved;
  }

  get made(): readonly string[] {
    return this.#saved.made;
  }

  noteMade(paths: string[]): void {
    this.#saved.made = [...new Set([...this.made, ...this.#files.missingUpTo(SETTINGS_DIRECTORY), ...paths])];
    this.#save();
  }

  noteEdit(path: string, before: string | null, after: string | null): void {
    const earlier = this.#saved.edits[path];
    this.#saved.edits[path] = { before: earlier?.after === before ? earlier.before : before, after };
    this.noteMade([]);
  }

  /** The earlier text of each edited file that nobody has changed since. */
  restorable(): Map<string, string | null> {
    const untouched = Object.entries(this.#saved.edits).filter(([path, { after }]) => this.#files.read(path) === after);
    return new Map(untouched.map(([path, { before }]) => [path, before]));
  }

  #save(): void {
    // Nomad's settings, of which this can hold a copy, may have secrets.
    this.#files.put({ path: MANIFEST_PATH, content: `${JSON.stringify(this.#saved, null, 2)}\n`, mode: 0o600 });
  }
}
