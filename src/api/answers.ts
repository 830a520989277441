import { Readable } from "node:stream";
import { setImmediate } from "node:timers/promises";
import type { FastifyReply } from "fastify";

/** How many list items go into one piece of an answer: about 300 kB of records, and a millisecond of work. */
const PIECE_ITEMS = 500;
const CACHE_BYTES = 16 * 2 ** 20;
/** Readers of one answer are woken together, so a piece is of no use for long. */
const CACHE_MS = 1_000;

export interface ListAnswer {
  /** Equal keys must mean equal answers. */
  key: string;
  /** The JSON text before and after the list's items. */
  around: [string, string];
  items: readonly unknown[];
}

/**
 * Sends answers that hold a list. Readers of the same answer share its bytes. A long one goes out piece by piece, as
 * fast as its reader takes it, so that it neither blocks the others nor waits whole in memory for a slow reader.
 */
export class Answers {
  readonly #serialised: () => void;
  readonly #pieces = new Map<string, Buffer>();
  #bytes = 0;
  #expiry: NodeJS.Timeout | null = null;

  constructor(serialised: () => void) {
    this.#serialised = serialised;
  }

  send(reply: FastifyReply, answer: ListAnswer): FastifyReply {
    reply.type("application/json; charset=utf-8");
    if (answer.items.length <= PIECE_ITEMS) return reply.send(this.#piece(answer, 0));
    return reply.send(Readable.from(this.#pieceByPiece(answer), { objectMode: false }));
  }

  /** The bytes under `key`, made only if no other reader has just asked for them. */
  shared(key: string, make: () => string): Buffer {
    let bytes = this.#pieces.get(key);
    if (bytes !== undefined) return bytes;
    bytes = Buffer.from(make());
    this.#pieces.set(key, bytes);
    this.#bytes += bytes.length + key.length;
    for (const [oldKey, old] of this.#pieces) {
      if (this.#bytes <= CACHE_BYTES) break;
      this.#pieces.delete(oldKey);
      this.#bytes -= old.length + oldKey.length;
    }
    this.#expiry ??= setTimeout(() => this.#clear(), CACHE_MS).unref();
    this.#expiry.refresh();
    return bytes;
  }

  async *#pieceByPiece(answer: ListAnswer): AsyncGenerator<Buffer> {
    for (let start = 0; start < answer.items.length; start += PIECE_ITEMS) {
      yield this.#piece(answer, start);
      await setImmediate();
    }
  }

  #piece({ key, around: [head, tail], items }: ListAnswer, start: number): Buffer {
    return this.shared(`${start} ${head} ${key}`, () => {
      if (start === 0) this.#serialised();
      const end = start + PIECE_ITEMS;
      const text = JSON.stringify(items.slice(start, end)).slice(1, -1);
      return (start === 0 ? head : ",") + text + (end >= items.length ? `${tail}\n` : "");
    });
  }

  #clear(): void {
    this.#pieces.clear();
    this.#bytes = 0;
    this.#expiry = null;
  }
}

/** The text around the list of an answer `{index, stale, <name>: […]}`. */
export function envelope(index: number, stale: boolean, name: string): [string, string] {
  return [`{"index":${index},"stale":${stale},"${name}":[`, "]}"];
}
