/** An answer, or one element of it, is over its limit. */
export class TooLargeError extends Error {
  constructor(what: string, limitBytes: number) {
    super(`${what} is larger than the limit of ${limitBytes / 2 ** 20} MiB`);
  }
}

/** Far above any real allocation, job included: Nomad itself warns about Raft entries of half a mebibyte. */
export const MAX_DOCUMENT_BYTES = 64 * 2 ** 20;
/** A list of a million allocations takes about 800 MB. */
const MAX_ARRAY_BYTES = 4 * 2 ** 30;

export async function readJson(body: AsyncIterable<Buffer>, limitBytes = MAX_DOCUMENT_BYTES): Promise<unknown> {
  return JSON.parse(await readText(body, limitBytes));
}

/** Text, and what is parsed from it, take several times an answer's size. So those above this are read one at a time. */
const LARGE_BYTES = 4 * 2 ** 20;
let lastLargeRead: Promise<void> = Promise.resolve();

export async function readText(body: AsyncIterable<Buffer>, limitBytes: number): Promise<string> {
  const chunks: Buffer[] = [];
  let size = 0;
  let endTurn: (() => void) | undefined;
  try {
    for await (const chunk of body) {
      size += chunk.length;
      if (size > limitBytes) throw new TooLargeError("the answer", limitBytes);
      chunks.push(chunk);
      if (size <= LARGE_BYTES || endTurn !== undefined) continue;
      const before = lastLargeRead;
      lastLargeRead = new Promise((resolve) => {
        endTurn = resolve;
      });
      await before;
    }
    return Buffer.concat(chunks).toString();
  } finally {
    endTurn?.();
  }
}

export function readJsonLines(
  body: AsyncIterable<Buffer>,
  onValue: (value: unknown) => void,
  lineLimitBytes?: number,
): Promise<void> {
  return readLines(body, (line) => onValue(JSON.parse(line)), lineLimitBytes);
}

/** Hands over each line that is not blank. split2 would search a long line again for each chunk of it. */
export async function readLines(
  body: AsyncIterable<Buffer>,
  onLine: (line: string) => void,
  lineLimitBytes = MAX_DOCUMENT_BYTES,
): Promise<void> {
  let held: Buffer[] = [];
  let heldBytes = 0;
  const hold = (piece: Buffer): void => {
    heldBytes += piece.length;
    if (heldBytes > lineLimitBytes) throw new TooLargeError("one line of the answer", lineLimitBytes);
    held.push(piece);
  };
  const flush = (): void => {
    const line = Buffer.concat(held).toString();
    held = [];
    heldBytes = 0;
    if (line.trim() !== "") onLine(line);
  };

  for await (const chunk of body) {
    let start = 0;
    for (let end = chunk.indexOf("\n"); end !== -1; end = chunk.indexOf("\n", start)) {
      hold(chunk.subarray(start, end));
      flush();
      start = end + 1;
    }
    hold(chunk.subarray(start));
  }
  flush();
}

const [QUOTE, BACKSLASH, COMMA, OPEN_SQUARE, CLOSE_SQUARE, OPEN_CURLY, CLOSE_CURLY] = Buffer.from('"\\,[]{}');

/**
 * Hands over the elements of a JSON array as they arrive, so that a huge list neither sits in memory nor blocks the
 * event loop. It only finds the commas between elements; JSON.parse does the rest, several times faster than a
 * streaming parser. Throws unless the whole body is one array.
 */
export async function readJsonArray(
  body: AsyncIterable<Buffer>,
  onElement: (element: unknown) => void,
  elementLimitBytes = MAX_DOCUMENT_BYTES,
): Promise<void> {
  const scanner = new CommaScanner();
  let held: Buffer[] = [];
  let heldBytes = 0;
  let totalBytes = 0;
  let opening = "";
  const flush = (closing: string): void => {
    const elements: unknown = JSON.parse(opening + Buffer.concat(held).toString() + closing);
    if (!Array.isArray(elements)) throw new Error("the answer is not a list");
    if (elements.length === 0 && opening + closing !== "") throw new SyntaxError("a comma without an element");
    for (const element of elements) onElement(element);
    opening = "[";
  };

  for await (const chunk of body) {
    const comma = scanner.lastIn(chunk);
    if (comma !== -1) {
      held.push(chunk.subarray(0, comma));
      flush("]");
      held = [];
      heldBytes = 0;
    }
    held.push(chunk.subarray(comma + 1));
    heldBytes += chunk.length - comma - 1;
    totalBytes += chunk.length;
    if (heldBytes > elementLimitBytes) throw new TooLargeError("one element of the answer", elementLimitBytes);
    if (totalBytes > MAX_ARRAY_BYTES) throw new TooLargeError("the answer", MAX_ARRAY_BYTES);
  }
  flush("");
}

class CommaScanner {
  #depth = 0;
  #inString = false;
  /** 1 when the previous chunk ended on a backslash. */
  #skip = 0;

  /** The position of the last comma between top-level elements, or -1. */
  lastIn(chunk: Buffer): number {
    let depth = this.#depth;
    let inString = this.#inString;
    let comma = -1;
    let i = this.#skip;
    for (; i < chunk.length; i++) {
      const byte = chunk[i];
      if (inString) {
        if (byte === QUOTE) inString = false;
        else if (byte === BACKSLASH) i++;
      } else if (byte === QUOTE) inString = true;
      else if (byte === OPEN_CURLY || byte === OPEN_SQUARE) depth++;
      else if (byte === CLOSE_CURLY || byte === CLOSE_SQUARE) depth--;
      else if (byte === COMMA && depth === 1) comma = i;
    }
    this.#depth = depth;
    this.#inString = inString;
    this.#skip = i - chunk.length;
    return comma;
  }
}
