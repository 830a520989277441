import { Readable } from "node:stream";
import type { FastifyReply } from "fastify";
import { INDEX_HEADER } from "../../http/parking.ts";
import { pagesOf } from "../../model/weight.ts";
import type { AnswerCache } from "./answer-cache.ts";
import { LARGE_RECORDS } from "./shares.ts";
import type { Work } from "./work.ts";

/** A list of up to this many items is sent at once: about 300 kB of records. */
const SHORT_ITEMS = 500;
/** How many go into one piece of a longer one. A change from Nomad waits while a piece is made. */
const PIECE_ITEMS = 125;

export interface ListAnswer<T> {
  /** Among one caller's answers, equal keys must mean equal answers. */
  key: string;
  /** For the index header. */
  index: number;
  /** The JSON text before and after the list's elements. */
  around: [string, string];
  items: readonly T[];
  /** For items that can be large: see model/weight.ts. */
  weightOf?: (item: T) => number;
  /** The elements that stand for one item, if not the item itself. They are made only as they are sent. */
  expand?(item: T): unknown[];
}

/** Makes the bytes of one request's answer. Requests with the same rights and the same answer share them. */
export class Sender {
  readonly #cache: AnswerCache;
  readonly #rightsKey: string;
  readonly #reply: FastifyReply;
  readonly #work: Work;

  constructor(cache: AnswerCache, rightsKey: string, reply: FastifyReply, work: Work) {
    this.#cache = cache;
    this.#rightsKey = rightsKey;
    this.#reply = reply;
    this.#work = work;
  }

  /**
   * Sets the headers of a list, and gives the body for the route to return. A long one goes out piece by piece, as fast
   * as its reader takes it, so that it neither blocks the others nor waits whole in memory for a slow reader.
   */
  list<T>(answer: ListAnswer<T>): Buffer | Readable {
    const { raw } = this.#reply.header(INDEX_HEADER, answer.index).type("application/json; charset=utf-8");
    const { length } = answer.items;
    const { weightOf = () => 1 } = answer;
    const isShort = length <= SHORT_ITEMS && answer.items.reduce((sum, item) => sum + weightOf(item), 0) <= SHORT_ITEMS;
    if (isShort) return Buffer.concat([...this.#pieces(answer)]);
    if (length > LARGE_RECORDS && !raw.closed) raw.once("close", this.#work.share.largeAnswers.take());
    return Readable.from(this.#paced(this.#pieces(answer)), { objectMode: false });
  }

  /** The bytes under `key`, made only if no request with the same rights has just asked for them. */
  cached(key: string, make: () => string): Buffer {
    return this.#cache.bytes(`${this.#rightsKey} ${key}`, make);
  }

  async *#paced(pieces: Iterable<Buffer>): AsyncGenerator<Buffer> {
    for (const piece of pieces) {
      yield piece;
      await this.#work.turn();
    }
  }

  *#pieces<T>({ key, around: [head, tail], items, weightOf = () => 1, expand }: ListAnswer<T>): Generator<Buffer> {
    yield Buffer.from(head);
    let empty = true;
    let start = 0;
    for (const slice of pagesOf(items, PIECE_ITEMS, weightOf)) {
      const piece = this.cached(`${start} ${head} ${key}`, () => {
        if (start === 0) this.#cache.countSerialised();
        const elements = JSON.stringify(expand === undefined ? slice : slice.flatMap(expand)).slice(1, -1);
        return elements === "" ? "" : `,${elements}`;
      });
      yield empty ? piece.subarray(1) : piece;
      empty &&= piece.length === 0;
      start += slice.length;
    }
    yield Buffer.from(`${tail}\n`);
  }
}

/** The text around the list of an answer `{index, stale, <name>: […]}`. */
export function envelope(index: number, stale: boolean, name: string): [string, string] {
  return [`{"index":${index},"stale":${stale},"${name}":[`, "]}"];
}
