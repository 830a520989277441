import { TooLargeError } from "./json.ts";

/**
 * Holds large answers while they wait to be parsed, in buffers that are used again. As text or as chunks, they would
 * grow old meanwhile, and a cold start would have nearly three times as many full collections.
 */
export class Spool {
  readonly #limitBytes: number;
  #free: Buffer[] = [];

  constructor(limitBytes: number) {
    this.#limitBytes = limitBytes;
  }

  /** Reads the whole body. The bytes are valid until `use` has ended. */
  async hold(body: AsyncIterable<Buffer>, use: (bytes: Buffer) => Promise<void>): Promise<void> {
    const free = this.#free;
    // Only the pages that are written take memory.
    const buffer = free.pop() ?? Buffer.allocUnsafeSlow(this.#limitBytes);
    try {
      let size = 0;
      for await (const chunk of body) {
        if (size + chunk.length > buffer.length) throw new TooLargeError("the answer", this.#limitBytes);
        size += chunk.copy(buffer, size);
      }
      await use(buffer.subarray(0, size));
    } finally {
      free.push(buffer);
    }
  }

  /** Lets go of the buffers, also of those that are in use. */
  release(): void {
    this.#free = [];
  }
}
