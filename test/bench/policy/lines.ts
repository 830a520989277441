/** Room for a set's key at the start of a line, and for its version at the end. */
const [HEAD_BYTES, TAIL_BYTES] = [120, 48];

/** One line of a stream of rules. It may be megabytes, of which only the ends are decoded. */
export class Line {
  readonly bytes: number;
  /** Null in the line that ends an update. */
  readonly set: string | null;
  readonly version: string | null;
  /** Whether it takes texts out of its set, or the whole set away. */
  readonly removes: boolean;
  readonly #pieces: Buffer[];
  readonly #head: string;

  constructor(pieces: Buffer[]) {
    this.#pieces = pieces;
    this.bytes = pieces.reduce((sum, { length }) => sum + length, 0);
    const [first, last] = [pieces[0], pieces.at(-1)];
    this.#head = (first.length < HEAD_BYTES && first !== last ? this.buffer() : first).latin1Slice(
      0,
      Math.min(HEAD_BYTES, this.bytes),
    );
    const end = last.length < TAIL_BYTES && first !== last ? this.buffer() : last;
    const tail = end.toString("latin1", Math.max(0, end.length - TAIL_BYTES));
    this.set = /^\{"set":"([^"]*)"/.exec(this.#head)?.[1] ?? null;
    this.version = /"version":"([^"]*)"/.exec(tail)?.[1] ?? null;
    this.removes = this.version === null || this.#head.includes('"remove":["');
  }

  /** The same for the same line to another node. */
  get fingerprint() {
    return `${this.bytes} ${this.version} ${this.#head}`;
  }

  has(character: string) {
    return this.#pieces.some((piece) => piece.includes(character.charCodeAt(0)));
  }

  buffer() {
    return Buffer.concat(this.#pieces);
  }

  text() {
    return this.#pieces.join("");
  }
}

/** Gives the function that takes a stream's chunks. */
export function splitLines(onLine: (line: Line) => void) {
  let pieces: Buffer[] = [];
  return (chunk: Buffer) => {
    let start = 0;
    for (let end = chunk.indexOf(10); end >= 0; end = chunk.indexOf(10, start)) {
      pieces.push(chunk.subarray(start, end + 1));
      onLine(new Line(pieces));
      [pieces, start] = [[], end + 1];
    }
    if (start < chunk.length) pieces.push(chunk.subarray(start));
  };
}
