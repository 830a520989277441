import { hash } from "node:crypto";
import type { SetChange } from "../protocol/stream.ts";

/** Long work that may be interrupted at each `yield`, as long as nothing else changes what it reads. */
export type Steps<T = void> = Generator<void, T>;

/** Past this many edits at one index, the set is cheaper to send whole. */
const MAX_EDITS = 2_000;
/** The differences that are kept may take an eighth of the set's own size, within these bounds. */
const LOG_BYTES = { least: 2_048, most: 256 * 1024 };
/** A whole set goes in lines of this many texts, so that no line takes long to write or to read. */
const LINE_TEXTS = 1_000;
/** The nodes that need a whole set ask for it at about the same time. */
const KEEP_WHOLE_MS = 10_000;
const CHECKSUM_BYTES = 12;

/** A hash of a set that does not depend on the order of its texts, and so can follow each edit: the sum of theirs. */
class Checksum {
  bytes = 0;
  readonly #sums = Buffer.alloc(CHECKSUM_BYTES);

  count(text: string, times: number): void {
    const digest = hash("sha1", text, "binary");
    for (let at = 0; at < CHECKSUM_BYTES; at += 4) {
      let word = 0;
      for (let byte = at; byte < at + 4; byte++) word = (word << 8) | digest.charCodeAt(byte);
      this.#sums.writeInt32BE((this.#sums.readInt32BE(at) + times * word) | 0, at);
    }
    this.bytes += times * text.length;
  }

  toString(): string {
    return this.#sums.toString("base64url");
  }
}

/**
 * One of the sets that agents hold. It stores no texts: `texts` lists them from the cluster, and whoever changes the
 * cluster tells it the edits. Each difference is encoded once, for all nodes that hold the version before it.
 */
export class SharedSet {
  readonly key: string;
  readonly #texts: () => Iterable<string>;
  readonly #maxEdits: number;
  readonly #ofOneNode: boolean;
  /** Null until somebody needs the version, and again after a change that was not told as edits. */
  #checksum: Checksum | null = null;
  #version: string | null = null;
  /** By how much each text's count has changed since `commit`. */
  #edits: Map<string, number> | "unknown" | null = null;
  #log: { from: string; line: string }[] = [];
  #whole: { version: string; lines: Buffer; expiry: NodeJS.Timeout } | null = null;

  constructor(key: string, texts: () => Iterable<string>, { maxEdits = MAX_EDITS, ofOneNode = false } = {}) {
    this.key = key;
    this.#texts = texts;
    this.#maxEdits = maxEdits;
    this.#ofOneNode = ofOneNode;
  }

  /** Null until `measure` or `linesFrom` has worked it out. */
  get version(): string | null {
    return this.#version;
  }

  /** False once the set will be sent whole, so that a caller need not work out a text. */
  get takesEdits(): boolean {
    return this.#edits !== "unknown";
  }

  edit(text: string, by: 1 | -1): void {
    this.#edits ??= new Map();
    if (this.#edits === "unknown") return;
    const count = (this.#edits.get(text) ?? 0) + by;
    if (count === 0) this.#edits.delete(text);
    else if (this.#edits.set(text, count).size > this.#maxEdits) this.invalidate();
  }

  /** Its texts may have changed in any way. */
  invalidate(): void {
    this.#edits = "unknown";
  }

  /** Makes the edits a new version. Gives whether there were any, which is the same on every replica. */
  commit(): boolean {
    const edits = this.#edits;
    this.#edits = null;
    if (edits === "unknown") this.#forget();
    else if (edits === null || edits.size === 0) return false;
    else if (this.#checksum !== null) this.#record(edits, this.#checksum);
    return true;
  }

  /** Works out the version. From then on each change is kept as a difference. */
  *measure(texts?: Iterable<string>): Steps<string> {
    if (this.#version !== null) return this.#version;
    const checksum = new Checksum();
    let count = 0;
    for (const text of texts ?? this.#texts()) {
      checksum.count(text, 1);
      if (++count % 100 === 0) yield;
    }
    this.#checksum = checksum;
    this.#version = checksum.toString();
    return this.#version;
  }

  /** The lines that bring an agent from the version that it holds to this one. */
  *linesFrom(held: string | undefined): Steps<(string | Buffer)[]> {
    // A node's own set is small and its texts are costly, so they are listed once for the version and the lines.
    const texts = this.#ofOneNode && this.#version === null ? [...this.#texts()] : undefined;
    const version = yield* this.measure(texts);
    const differences = this.#differencesFrom(held);
    if (differences !== null) return differences;
    // Under constant change, the encoding of an earlier version serves with the differences since.
    const since = this.#differencesFrom(this.#whole?.version);
    if (this.#whole !== null && since !== null) return [this.#whole.lines, ...since];

    const lines = yield* this.#encode(texts ?? this.#texts(), version);
    if (!this.#ofOneNode) {
      clearTimeout(this.#whole?.expiry);
      this.#whole = { version, lines, expiry: setTimeout(() => (this.#whole = null), KEEP_WHOLE_MS).unref() };
    }
    return [lines];
  }

  #differencesFrom(version: string | undefined): string[] | null {
    if (version === this.#version) return [];
    const start = this.#log.findLastIndex(({ from }) => from === version);
    return start < 0 ? null : this.#log.slice(start).map(({ line }) => line);
  }

  *#encode(texts: Iterable<string>, version: string): Steps<Buffer> {
    const lines: Buffer[] = [];
    let add: string[] = [];
    const endLine = (): void => {
      lines.push(Buffer.from(lineOf({ set: this.key, whole: lines.length === 0 || undefined, add, version })));
      add = [];
    };
    for (const text of texts) {
      if (add.push(text) < LINE_TEXTS) continue;
      endLine();
      yield;
    }
    endLine();
    return Buffer.concat(lines);
  }

  #record(edits: Map<string, number>, checksum: Checksum): void {
    const from = checksum.toString();
    const [remove, add]: [string[], string[]] = [[], []];
    for (const [text, times] of edits) {
      checksum.count(text, times);
      for (let n = 0; n < Math.abs(times); n++) (times < 0 ? remove : add).push(text);
    }
    this.#version = checksum.toString();
    const texts = { ...(remove.length > 0 && { remove }), ...(add.length > 0 && { add }) };
    this.#log.push({ from, line: lineOf({ set: this.key, ...texts, version: this.#version }) });

    // The newest difference stays, however large.
    let room = Math.min(LOG_BYTES.most, LOG_BYTES.least + checksum.bytes / 8);
    const lastTooOld = this.#log.findLastIndex(({ line }) => {
      room -= line.length;
      return room < 0;
    });
    this.#log.splice(0, Math.min(lastTooOld + 1, this.#log.length - 1));
  }

  #forget(): void {
    this.#checksum = null;
    this.#version = null;
    this.#log = [];
  }
}

export function lineOf(change: SetChange): string {
  return `${JSON.stringify(change)}\n`;
}
