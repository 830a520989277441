import * as fs from "node:fs";
import { dirname, join, relative } from "node:path";
import { ConfigError } from "../util/errors.ts";

/** What a path is to be. A `content` of null means that there is no file. */
export type WantedFile =
  { path: string; content: string | Buffer | null; mode?: number } | { path: string; link: string };

/** The files of this machine, or of an image that lies under `root`. Paths are as that machine sees them. */
export class Files {
  readonly #root: string;

  constructor(root: string) {
    this.#root = root;
  }

  at(path: string): string {
    return join(this.#root, path);
  }

  exists(path: string): boolean {
    return fs.lstatSync(this.at(path), { throwIfNoEntry: false }) !== undefined;
  }

  isLink(path: string): boolean {
    return fs.lstatSync(this.at(path), { throwIfNoEntry: false })?.isSymbolicLink() === true;
  }

  isDirectory(path: string): boolean {
    return this.#stat(path)?.isDirectory() === true;
  }

  /** In milliseconds since 1970; 0 if there is no such file. */
  changedAt(path: string): number {
    return this.#stat(path)?.ctimeMs ?? 0;
  }

  read(path: string): string | null {
    return this.#stat(path)?.isFile() ? fs.readFileSync(this.at(path), "utf8") : null;
  }

  /** The paths in a directory, by name. */
  list(directory: string): string[] {
    const names = this.isDirectory(directory) ? fs.readdirSync(this.at(directory)) : [];
    return names.sort().map((name) => join(directory, name));
  }

  isAsWanted(wanted: WantedFile): boolean {
    if ("link" in wanted) return this.exists(wanted.path);
    const { path, content, mode } = wanted;
    if (content === null) return !this.exists(path);
    const stats = this.#stat(path);
    if (!stats?.isFile() || (mode !== undefined && (stats.mode & 0o777) !== mode)) return false;
    return fs.readFileSync(this.at(path)).equals(typeof content === "string" ? Buffer.from(content) : content);
  }

  /** The path and each directory above it, as far as they do not exist. */
  missingUpTo(path: string): string[] {
    return path === "/" || this.exists(path) ? [] : [...this.missingUpTo(dirname(path)), path];
  }

  /** Replaces a file in one step, so that a program that is running or reading it keeps the old one. */
  put(wanted: WantedFile): void {
    const { path } = wanted;
    if ("content" in wanted && wanted.content === null) {
      if (this.exists(path)) fs.rmSync(this.#real(dirname(path), relative(dirname(path), path)), { recursive: true });
      return;
    }
    const [first] = this.missingUpTo(path);
    const existing = first === undefined ? path : dirname(first);
    const target = this.#real(existing, relative(existing, path));
    fs.mkdirSync(dirname(target), { recursive: true });
    if ("link" in wanted) fs.symlinkSync(wanted.link, target);
    else this.#replace(target, wanted.content ?? "", wanted.mode, this.#stat(path));
  }

  #replace(target: string, content: string | Buffer, mode: number | undefined, old: fs.Stats | undefined): void {
    const draft = `${target}.allocwatch-new`;
    fs.writeFileSync(draft, content, { mode: 0o600, flush: true });
    // Another program's file keeps its owner and its mode.
    if (old !== undefined && mode === undefined) fs.chownSync(draft, old.uid, old.gid);
    fs.chmodSync(draft, mode ?? old?.mode ?? 0o644);
    fs.renameSync(draft, target);
  }

  #stat(path: string): fs.Stats | undefined {
    return fs.statSync(this.at(path), { throwIfNoEntry: false });
  }

  /** Follows links in the part that exists. In an image, one with an absolute target would lead to this machine's file. */
  #real(existing: string, rest: string): string {
    fs.mkdirSync(this.#root, { recursive: true });
    const real = fs.realpathSync(this.at(existing));
    if (relative(fs.realpathSync(this.#root), real).startsWith("..")) {
      throw new ConfigError(`${this.at(existing)} is a link that leads out of --root, to ${real}`);
    }
    return join(real, rest);
  }
}
