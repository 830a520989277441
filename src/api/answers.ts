import { Readable } from "node:stream";
import type { FastifyReply } from "fastify";
import { LRUCache } from "lru-cache";
import { Snapshots } from "./snapshots.ts";
import { Turns } from "./turns.ts";

/** How many list items go into one piece of an answer: about 300 kB of records, and a millisecond of work. */
const PIECE_ITEMS = 500;
const CACHE_BYTES = 16 * 2 ** 20;
/** Readers of one answer are woken together, so a piece is of no use for long. */
const CACHE_MS = 1_000;

export interface ListAnswer<T> {
  /** Equal keys must mean equal answers. */
  key: string;
  /** The JSON text before and after the list's elements. */
  around: [string, string];
  items: readonly T[];
  /** The elements that stand for one item, if not the item itself. They are made only as they are sent. */
  expand?(item: T): unknown[];
}

/**
 * Sends answers that hold a list. Readers of the same answer share its bytes. A long one goes out piece by piece, as
 * fast as its reader takes it, so that it neither blocks the others nor waits whole in memory for a slow reader.
 */
export class Answers {
  readonly turns = new Turns();
  readonly snapshots = new Snapshots(this.turns);
  readonly #serialised: () => void;
  readonly #pieces = new LRUCache<string, Buffer>({
    maxSize: CACHE_BYTES,
    sizeCalculation: (bytes, key) => bytes.length + key.length,
    ttl: CACHE_MS,
    ttlAutopurge: true,
  });

  constructor(serialised: () => void) {
    this.#serialised = serialised;
  }

  send<T>(reply: FastifyReply, answer: ListAnswer<T>): FastifyReply {
    reply.type("application/json; charset=utf-8");
    if (answer.items.length <= PIECE_ITEMS) return reply.send(Buffer.concat([...this.#chunks(answer)]));
    if (!reply.raw.closed) reply.raw.once("close", this.turns.occupy(answer.items.length));
    return reply.send(Readable.from(this.#paced(this.#chunks(answer)), { objectMode: false }));
  }

  /** The bytes under `key`, made only if no other reader has just asked for them. */
  shared(key: string, make: () => string): Buffer {
    const known = this.#pieces.get(key);
    if (known !== undefined) return known;
    const bytes = Buffer.from(make());
    this.#pieces.set(key, bytes);
    return bytes;
  }

  async *#paced(chunks: Iterable<Buffer>): AsyncGenerator<Buffer> {
    for (const chunk of chunks) {
      yield chunk;
      await this.turns.take();
    }
  }

  *#chunks<T>({ key, around: [head, tail], items, expand }: ListAnswer<T>): Generator<Buffer> {
    yield Buffer.from(head);
    let empty = true;
    for (let start = 0; start < items.length; start += PIECE_ITEMS) {
      const piece = this.shared(`${start} ${head} ${key}`, () => {
        if (start === 0) this.#serialised();
        const slice = items.slice(start, start + PIECE_ITEMS);
        const elements = JSON.stringify(expand === undefined ? slice : slice.flatMap(expand)).slice(1, -1);
        return elements === "" ? "" : `,${elements}`;
      });
      yield empty ? piece.subarray(1) : piece;
      empty &&= piece.length === 0;
    }
    yield Buffer.from(`${tail}\n`);
  }
}

/** The text around the list of an answer `{index, stale, <name>: […]}`. */
export function envelope(index: number, stale: boolean, name: string): [string, string] {
  return [`{"index":${index},"stale":${stale},"${name}":[`, "]}"];
}
