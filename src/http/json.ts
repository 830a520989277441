import { StringDecoder } from "node:string_decoder";

// Each chunk is decoded as it comes. Joining the bytes first would double the buffers, and those bring on full collections.

/** An answer, or one element of it, is over its limit. */
export class TooLargeError extends Error {
  constructor(what: string, limitBytes: number) {
    super(`${what} is larger than the limit of ${limitBytes / 2 ** 20} MiB`);
  }
}

/** Far above any real allocation, job included: Nomad itself warns about Raft entries of half a mebibyte. */
export const MAX_DOCUMENT_BYTES = 64 * 2 ** 20;

export async function readJson(body: AsyncIterable<Buffer>, limitBytes = MAX_DOCUMENT_BYTES): Promise<unknown> {
  return JSON.parse(await readText(body, limitBytes));
}

/** Text, and what is parsed from it, take several times an answer's size. So those above this are read one at a time. */
const LARGE_BYTES = 4 * 2 ** 20;
let lastLargeRead: Promise<void> = Promise.resolve();

export async function readText(body: AsyncIterable<Buffer>, limitBytes: number): Promise<string> {
  const decoder = new StringDecoder();
  let text = "";
  let size = 0;
  let endTurn: (() => void) | undefined;
  try {
    for await (const chunk of body) {
      size += chunk.length;
      if (size > limitBytes) throw new TooLargeError("the answer", limitBytes);
      text += decoder.write(chunk);
      if (size <= LARGE_BYTES || endTurn !== undefined) continue;
      const before = lastLargeRead;
      lastLargeRead = new Promise((resolve) => {
        endTurn = resolve;
      });
      await before;
    }
    return text + decoder.end();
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
  const decoder = new StringDecoder();
  let held = "";
  let heldBytes = 0;
  const hold = (piece: Buffer): void => {
    heldBytes += piece.length;
    if (heldBytes > lineLimitBytes) throw new TooLargeError("one line of the answer", lineLimitBytes);
    held += decoder.write(piece);
  };
  const flush = (): void => {
    const line = held + decoder.end();
    held = "";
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
