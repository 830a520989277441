import { deflateRawSync, inflateRawSync } from "node:zlib";
import type { Batch } from "../model/message.ts";
import { eventsWeight } from "../model/weight.ts";

export interface Retention {
  ms: number;
  events: number;
}

/** About how many events one read of a log returns. */
export const PAGE_EVENTS = 1_000;
/** Readers that keep up never look further back than this, so these batches stay as objects. */
export const RECENT_EVENTS = 5_000;
/** Older batches are compressed this many events at a time: enough to shrink twentyfold, in about a millisecond. */
const PACK_EVENTS = 100;

interface LoggedBatch {
  index: number;
  events: number;
  /** Of all the batches that were appended before it. */
  eventsBefore: number;
  /** When it was appended, by the clock that never jumps. */
  at: number;
  /** The batch, or the pack that holds it. */
  data: Batch | Buffer;
}

/** The retained batches, in memory. */
export class Log {
  readonly #retention: Retention;
  #entries: LoggedBatch[] = [];
  /** The entries before this are dropped; the array is cut only now and then. */
  #first = 0;
  #firstUnpacked = 0;
  #appended = 0;
  #events = 0;
  #unpackedEvents = 0;
  #floor: number;

  /** A log that begins after `index`. */
  constructor(retention: Retention, index: number) {
    this.#retention = retention;
    this.#floor = index;
  }

  append(batch: Batch): void {
    // A batch without events takes room too.
    const events = Math.max(1, eventsWeight(batch.events));
    this.#entries.push({
      index: batch.index,
      events,
      eventsBefore: this.#appended,
      at: performance.now(),
      data: batch,
    });
    this.#appended += events;
    this.#events += events;
    this.#unpackedEvents += events;
    this.#trim();
    while (this.#unpackedEvents > RECENT_EVENTS + PACK_EVENTS) this.#pack();
  }

  /** A page of the batches above `index`; null if some of them are no longer here. */
  above(index: number): Batch[] | null {
    this.#trim();
    if (index < this.#floor) return null;
    const page: Batch[] = [];
    let events = 0;
    let unpacked: Batch[] = [];
    for (let position = this.#positionAbove(index); events < PAGE_EVENTS; position++) {
      const entry = this.#entries[position];
      if (entry === undefined) break;
      const { data } = entry;
      if (Buffer.isBuffer(data) && unpacked.length === 0) {
        unpacked = (JSON.parse(inflateRawSync(data).toString()) as Batch[]).filter(
          (batch) => batch.index >= entry.index,
        );
      }
      page.push(Buffer.isBuffer(data) ? (unpacked.shift() as Batch) : data);
      events += entry.events;
    }
    return page;
  }

  /** The weight of the batches above `index`; infinite if some of them are no longer here. */
  eventsAbove(index: number): number {
    if (index < this.#floor) return Number.POSITIVE_INFINITY;
    return this.#appended - (this.#entries[this.#positionAbove(index)]?.eventsBefore ?? this.#appended);
  }

  #positionAbove(index: number): number {
    let low = this.#first;
    let high = this.#entries.length;
    while (low < high) {
      const middle = (low + high) >>> 1;
      if ((this.#entries[middle] as LoggedBatch).index > index) high = middle;
      else low = middle + 1;
    }
    return low;
  }

  #trim(): void {
    const oldest = performance.now() - this.#retention.ms;
    for (let entry = this.#entries[this.#first]; entry !== undefined; entry = this.#entries[++this.#first]) {
      // The newest batch stays even if it alone is over the size, or a reader that is keeping up would miss it.
      const tooMany = this.#events > this.#retention.events && this.#events > entry.events;
      if (!tooMany && entry.at >= oldest) break;
      this.#floor = entry.index;
      this.#events -= entry.events;
      if (!Buffer.isBuffer(entry.data)) this.#unpackedEvents -= entry.events;
      entry.data = DROPPED;
    }
    this.#firstUnpacked = Math.max(this.#firstUnpacked, this.#first);
    if (this.#first > this.#entries.length / 4) {
      this.#entries = this.#entries.slice(this.#first);
      this.#firstUnpacked -= this.#first;
      this.#first = 0;
    }
  }

  #pack(): void {
    const entries: LoggedBatch[] = [];
    for (let events = 0; events < PACK_EVENTS; this.#firstUnpacked++) {
      const entry = this.#entries[this.#firstUnpacked] as LoggedBatch;
      entries.push(entry);
      events += entry.events;
      this.#unpackedEvents -= entry.events;
    }
    // zlib's result is a view of a larger buffer, which the copy lets go.
    const pack = Buffer.from(deflateRawSync(JSON.stringify(entries.map(({ data }) => data)), { level: 1 }));
    for (const entry of entries) entry.data = pack;
  }
}

const DROPPED = Buffer.alloc(0);
