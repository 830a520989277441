import { constants, createReadStream } from "node:fs";
import { appendFile, rename, rm, writeFile } from "node:fs/promises";
import { dirname } from "node:path";
import type { Logger } from "pino";
import { Retries } from "../../loop/retries.ts";
import { describeError } from "../../util/errors.ts";
import { lockDirectory } from "./lock.ts";

/** The file is written anew, without what has been forgotten, once it has grown by this share and by `LEAST_GROWTH`. */
const MOST_GROWTH = 0.5;
const LEAST_GROWTH = 64 * 2 ** 10;
/** On a full disk each try writes as much as fits. */
const MAX_RETRY_MS = 30_000;

export interface JournalOptions {
  /** Its directory is locked, so it can have no other journal. */
  path: string;
  /** For the log: what it holds, and what a restart means while that cannot be saved. */
  subject: string;
  consequence: string;
  /** All that it is to hold now, in pieces that each take a few milliseconds to make. */
  contents(): Iterable<string>;
  log: Logger;
}

/** A file of lines for the next process, to which changes are appended. Nothing waits for the disk. */
export class Journal {
  /** Why it is not being kept. */
  problem: string | null = null;
  readonly #options: JournalOptions;
  readonly #directory: string;
  readonly #retries = new Retries(MAX_RETRY_MS);
  #retryAt = 0;
  #unlock: (() => Promise<void>) | null = null;
  /** The lines to append. Null when the file must be written anew. */
  #unwritten: string | null = null;
  /** How much more may be appended. */
  #room = 0;
  #writing: Promise<void> | null = null;

  constructor(options: JournalOptions) {
    this.#options = options;
    this.#directory = dirname(options.path);
  }

  /**
   * Gives `take` each line that the last process left, and false if that fails. It takes no lock: a file that is being
   * written is whole up to some line.
   */
  async read(take: (line: string) => void): Promise<boolean> {
    try {
      // Not readline, which also ends a line at characters that a job's name may have. An unfinished line is dropped.
      let rest = "";
      for await (const chunk of createReadStream(this.#options.path, "utf8")) {
        const lines = (rest + chunk).split("\n");
        rest = lines.pop() ?? "";
        for (const line of lines) take(line);
      }
    } catch (error) {
      const { code } = error as NodeJS.ErrnoException;
      if (code === "ENOENT" || code === "ENOTDIR") return true;
      this.#failed(error);
      // Writing would destroy what we could not read.
      this.#retryAt = Number.POSITIVE_INFINITY;
      return false;
    }
    return true;
  }

  append(lines: string): void {
    this.#room -= lines.length;
    this.#unwritten = this.#unwritten === null || this.#room < 0 ? null : this.#unwritten + lines;
    this.#writeSoon();
  }

  rewrite(): void {
    this.#unwritten = null;
    this.#writeSoon();
  }

  async close(): Promise<void> {
    await this.#writing;
    await this.#unlock?.();
    this.#unlock = null;
  }

  #writeSoon(): void {
    if (performance.now() < this.#retryAt || this.#unwritten === "") return;
    this.#writing ??= this.#writeAll().finally(() => {
      this.#writing = null;
    });
  }

  async #writeAll(): Promise<void> {
    const { path, subject, log } = this.#options;
    try {
      this.#unlock ??= await lockDirectory(this.#directory);
      while (this.#unwritten !== "") {
        const lines = this.#unwritten;
        this.#unwritten = "";
        // Without O_CREAT, so that a file that was deleted is written anew.
        if (lines !== null) await appendFile(path, lines, { flag: constants.O_WRONLY | constants.O_APPEND });
        else await this.#replace();
      }
      if (this.problem !== null) log.info({ directory: this.#directory }, `saving ${subject} again`);
      this.problem = null;
      this.#retries.succeeded();
    } catch (error) {
      this.#failed(error);
      // The directory may have gone, and our lock with it.
      await this.#unlock?.().catch(() => {});
      this.#unlock = null;
    }
  }

  async #replace(): Promise<void> {
    const { path } = this.#options;
    const next = `${path}.new`;
    this.#room = LEAST_GROWTH;
    try {
      await writeFile(next, this.#measured(this.#options.contents()), { mode: 0o600, flush: true });
      await rename(next, path);
    } finally {
      await rm(next, { force: true });
    }
  }

  *#measured(pieces: Iterable<string>): Generator<string> {
    for (const piece of pieces) {
      this.#room += piece.length * MOST_GROWTH;
      yield piece;
    }
  }

  #failed(error: unknown): void {
    const { subject, consequence, log } = this.#options;
    const problem = `${subject} cannot be saved in ${this.#directory}: ${describeError(error)}`;
    if (this.problem === null) log.warn(`${problem}. The feed goes on. After a restart, ${consequence}`);
    this.problem = problem;
    this.#unwritten = null;
    this.#retries.failed();
    this.#retryAt = performance.now() + this.#retries.waitMs;
  }
}

export function* piecesOf<T>(items: readonly T[], size: number): Generator<T[]> {
  for (let start = 0; start < items.length; start += size) yield items.slice(start, start + size);
}
