import { join } from "node:path";
import type { Logger } from "pino";
import type { HistoryContents, MemoryHistory, Part } from "../memory.ts";
import { Journal, piecesOf } from "./journal.ts";
import { FIRST_LINE, LineReader, toLines } from "./lines.ts";

const LINES_AT_A_TIME = 1_000;
const POLICIES_AT_A_TIME = 50;

/**
 * Keeps a copy of the history on disk, for the next process. The one in memory is what is searched. Whatever does not
 * reach the file is a gap to the next process, since the file's state is then older.
 */
export class HistoryFile {
  readonly #history: MemoryHistory;
  readonly #journal: Journal;

  constructor(directory: string, history: MemoryHistory, log: Logger) {
    this.#history = history;
    this.#journal = new Journal({
      path: join(directory, "history.jsonl"),
      subject: "the history",
      consequence: "this time will be a gap",
      contents: () => linesOf(history.contents()),
      log,
    });
  }

  /** Why the copy is not being kept. */
  get problem(): string | null {
    return this.#journal.problem;
  }

  async load(): Promise<void> {
    const reader = new LineReader();
    const contents = (await this.#journal.read((line) => reader.take(line))) ? reader.contents() : null;
    if (contents !== null) this.#history.restore(contents);
  }

  /** Saves what one commit has changed, soon. */
  save(changed: readonly Part[]): void {
    this.#journal.append(toLines(changed));
  }

  close(): Promise<void> {
    return this.#journal.close();
  }
}

function* linesOf({ entries, policies, state }: HistoryContents): Generator<string> {
  yield FIRST_LINE;
  for (const parts of piecesOf(entries, LINES_AT_A_TIME)) yield toLines(parts);
  for (const parts of piecesOf(policies, POLICIES_AT_A_TIME)) yield toLines(parts);
  if (state !== null) yield toLines([state]);
}
