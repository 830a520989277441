import { constants } from "node:fs";
import { appendFile, rename, rm, writeFile } from "node:fs/promises";
import { join } from "node:path";
import type { Logger } from "pino";
import { Retries } from "../../loop/retries.ts";
import { describeError } from "../../util/errors.ts";
import type { HistoryContents, MemoryHistory, Part } from "../memory.ts";
import { FIRST_LINE, readHistoryFile, toLines } from "./lines.ts";
import { lockDirectory } from "./lock.ts";

/** The file is written anew, without what has been forgotten, once it has grown by this share and by `LEAST_GROWTH`. */
const MOST_GROWTH = 0.5;
const LEAST_GROWTH = 64 * 2 ** 10;
/** A few milliseconds of encoding. */
const LINES_AT_A_TIME = 1_000;
const POLICIES_AT_A_TIME = 50;
/** On a full disk each try writes as much as fits. */
const MAX_RETRY_MS = 30_000;

/**
 * Keeps a copy of the history on disk, for the next process. The one in memory is what is searched, so nothing waits
 * for the disk. Whatever does not reach the file is a gap to the next process, since the file's state is then older.
 */
export class HistoryFile {
  /** Why the copy is not being kept. */
  problem: string | null = null;
  readonly #directory: string;
  readonly #path: string;
  readonly #history: MemoryHistory;
  readonly #log: Logger;
  readonly #retries = new Retries(MAX_RETRY_MS);
  #retryAt = 0;
  #unlock: (() => Promise<void>) | null = null;
  /** The lines to append. Null when the file must be written anew. */
  #unwritten: string | null = null;
  /** How much more may be appended. */
  #room = 0;
  #writing: Promise<void> | null = null;

  constructor(directory: string, history: MemoryHistory, log: Logger) {
    this.#directory = directory;
    this.#path = join(directory, "history.jsonl");
    this.#history = history;
    this.#log = log;
  }

  /** Reads what the last process left. That takes no lock: a file that is being written is whole up to some line. */
  async load(): Promise<void> {
    try {
      const contents = await readHistoryFile(this.#path);
      if (contents !== null) this.#history.restore(contents);
    } catch (error) {
      this.#failed(error);
      // Writing would destroy what we could not read.
      this.#retryAt = Number.POSITIVE_INFINITY;
    }
  }

  /** Saves what one commit has changed, soon. */
  save(changed: readonly Part[]): void {
    if (this.#unwritten !== null) {
      const lines = toLines(changed);
      this.#room -= lines.length;
      this.#unwritten = this.#room < 0 ? null : this.#unwritten + lines;
    }
    if (performance.now() < this.#retryAt) return;
    this.#writing ??= this.#writeAll().finally(() => {
      this.#writing = null;
    });
  }

  async close(): Promise<void> {
    await this.#writing;
    await this.#unlock?.();
    this.#unlock = null;
  }

  async #writeAll(): Promise<void> {
    try {
      this.#unlock ??= await lockDirectory(this.#directory);
      while (this.#unwritten !== "") {
        const lines = this.#unwritten;
        this.#unwritten = "";
        // Without O_CREAT, so that a file that was deleted is written anew.
        if (lines !== null) await appendFile(this.#path, lines, { flag: constants.O_WRONLY | constants.O_APPEND });
        else await this.#rewrite();
      }
      if (this.problem !== null) this.#log.info({ directory: this.#directory }, "saving the history again");
      this.problem = null;
      this.#retries.succeeded();
    } catch (error) {
      this.#failed(error);
      // The directory may have gone, and our lock with it.
      await this.#unlock?.().catch(() => {});
      this.#unlock = null;
    }
  }

  async #rewrite(): Promise<void> {
    const next = `${this.#path}.new`;
    this.#room = LEAST_GROWTH;
    try {
      await writeFile(next, this.#pieces(this.#history.contents()), { mode: 0o600, flush: true });
      await rename(next, this.#path);
    } finally {
      await rm(next, { force: true });
    }
  }

  *#pieces({ entries, policies, state }: HistoryContents): Generator<string> {
    yield FIRST_LINE;
    for (const parts of [...piecesOf(entries, LINES_AT_A_TIME), ...piecesOf(policies, POLICIES_AT_A_TIME)]) {
      const lines = toLines(parts);
      this.#room += lines.length * MOST_GROWTH;
      yield lines;
    }
    if (state !== null) yield toLines([state]);
  }

  #failed(error: unknown): void {
    const problem = `the history cannot be saved in ${this.#directory}: ${describeError(error)}`;
    if (this.problem === null) this.#log.warn(`${problem}. The feed goes on. After a restart, this time will be a gap`);
    this.problem = problem;
    this.#unwritten = null;
    this.#retries.failed();
    this.#retryAt = performance.now() + this.#retries.waitMs;
  }
}

function* piecesOf(parts: Part[], size: number): Generator<Part[]> {
  for (let start = 0; start < parts.length; start += size) yield parts.slice(start, start + size);
}
