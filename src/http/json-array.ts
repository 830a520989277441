import { StringDecoder } from "node:string_decoder";
import { MAX_DOCUMENT_BYTES, TooLargeError } from "./json.ts";

// Hands over the elements of a JSON list as they arrive, so that a huge one neither sits in memory nor blocks the event
// loop. This only finds the commas between elements. JSON.parse does the rest, several times faster than a streaming parser.

/** A list of a million allocations takes about 800 MB. */
const MAX_ARRAY_BYTES = 4 * 2 ** 30;
const [QUOTE, BACKSLASH, COMMA, OPEN_SQUARE, CLOSE_SQUARE, OPEN_CURLY, CLOSE_CURLY] = Buffer.from('"\\,[]{}');

/** Throws unless the whole body is one array. */
export async function readJsonArray(
  body: AsyncIterable<Buffer>,
  onElement: (element: unknown) => void,
  elementLimitBytes = MAX_DOCUMENT_BYTES,
): Promise<void> {
  let opening = "";
  await inPieces(body, 1, elementLimitBytes, (piece, isLast) => {
    const elements: unknown = JSON.parse(opening + piece + (isLast ? "" : "]"));
    if (!Array.isArray(elements)) throw new Error("the answer is not a list");
    if (elements.length === 0 && (opening !== "" || !isLast)) throw new SyntaxError("a comma without an element");
    for (const element of elements) onElement(element);
    opening = "[";
  });
}

/** For an object with a huge list under `key`. Gives the object, in which all lists are left empty. */
export async function readJsonEnvelope(
  body: AsyncIterable<Buffer>,
  key: string,
  onElement: (element: unknown) => void,
): Promise<Record<string, unknown>> {
  const envelope: Record<string, unknown> = {};
  let opening = "";
  await inPieces(body, 2, MAX_DOCUMENT_BYTES, (piece, isLast) => {
    const members = Object.entries(JSON.parse(opening + piece + (isLast ? "" : "]}")) ?? {});
    for (const [name, value] of members) {
      if (name === key && Array.isArray(value)) for (const element of value) onElement(element);
      envelope[name] = Array.isArray(value) ? [] : value;
    }
    opening = `{${JSON.stringify(members.at(-1)?.[0])}:[`;
  });
  return envelope;
}

/** Cuts the body at commas of the lists at this depth, about once for each chunk. The commas are left out. */
async function inPieces(
  body: AsyncIterable<Buffer>,
  listDepth: number,
  elementLimitBytes: number,
  onPiece: (piece: string, isLast: boolean) => void,
): Promise<void> {
  const scanner = new CommaScanner(listDepth);
  const decoder = new StringDecoder();
  let held = "";
  let heldBytes = 0;
  let totalBytes = 0;
  for await (const chunk of body) {
    const comma = scanner.lastIn(chunk);
    if (comma !== -1) {
      onPiece(held + decoder.end(chunk.subarray(0, comma)), false);
      held = "";
      heldBytes = 0;
    }
    held += decoder.write(chunk.subarray(comma + 1));
    heldBytes += chunk.length - comma - 1;
    totalBytes += chunk.length;
    if (heldBytes > elementLimitBytes) throw new TooLargeError("one element of the answer", elementLimitBytes);
    if (totalBytes > MAX_ARRAY_BYTES) throw new TooLargeError("the answer", MAX_ARRAY_BYTES);
  }
  onPiece(held + decoder.end(), true);
}

class CommaScanner {
  readonly #listDepth: number;
  #depth = 0;
  #inList = false;
  #inString = false;
  /** 1 when the previous chunk ended on a backslash. */
  #skip = 0;

  constructor(listDepth: number) {
    this.#listDepth = listDepth;
  }

  /** The position of the last comma between the elements of a list at that depth, or -1. */
  lastIn(chunk: Buffer): number {
    const listDepth = this.#listDepth;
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
      else if (byte === OPEN_CURLY || byte === OPEN_SQUARE) {
        if (++depth === listDepth) this.#inList = byte === OPEN_SQUARE;
      } else if (byte === CLOSE_CURLY || byte === CLOSE_SQUARE) depth--;
      else if (byte === COMMA && depth === listDepth && this.#inList) comma = i;
    }
    this.#depth = depth;
    this.#inString = inString;
    this.#skip = i - chunk.length;
    return comma;
  }
}
