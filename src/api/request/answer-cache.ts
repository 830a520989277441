import { LRUCache } from "lru-cache";

const CACHE_BYTES = 16 * 2 ** 20;
/** Readers of one answer are woken together, so a piece is of no use for long. */
const CACHE_MS = 1_000;

/** Pieces of recent answers, so that many readers of one answer cost one encoding. */
export class AnswerCache {
  /** Called for each answer that had to be encoded. */
  readonly countSerialised: () => void;
  readonly #pieces = new LRUCache<string, Buffer>({
    maxSize: CACHE_BYTES,
    sizeCalculation: (bytes, key) => bytes.length + key.length,
    ttl: CACHE_MS,
    ttlAutopurge: true,
  });

  constructor(countSerialised: () => void) {
    this.countSerialised = countSerialised;
  }

  bytes(key: string, make: () => string): Buffer {
    const known = this.#pieces.get(key);
    if (known !== undefined) return known;
    const bytes = Buffer.from(make());
    this.#pieces.set(key, bytes);
    return bytes;
  }
}
