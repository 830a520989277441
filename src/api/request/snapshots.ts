import { LRUCache } from "lru-cache";
import type { Feed } from "../../feed/feed.ts";
import { type PackedRecord, unpackRecord } from "../../model/packed-record.ts";
import { currentIndex } from "./not-ready.ts";
import type { Selection } from "./selection.ts";
import { LARGE_RECORDS } from "./shares.ts";
import { sortedById } from "./sorted.ts";
import { Work } from "./work.ts";

/** Readers of one selection are woken together, so its snapshot is of no use for long. */
const KEEP_MS = 1_000;
const MAX_KEPT = 100;

/** The selected records at one index. */
export interface PackedSnapshot extends Taken {
  stale: boolean;
}

interface Taken {
  index: number;
  /** By ID. */
  allocations: PackedRecord[];
}

/** Takes snapshots of selections. Requests for the same selection at the same index get the same one. */
export class Snapshots {
  readonly #recent = new LRUCache<string, JointSnapshot>({ max: MAX_KEPT, ttl: KEEP_MS, ttlAutopurge: true });

  of(feed: Feed, selected: Selection, reader: Work): Promise<Taken> {
    const known = this.#recent.get(selected.key);
    if (known?.join(reader)) return known.result;
    const snapshot = new JointSnapshot(feed, selected, reader);
    this.#recent.set(selected.key, snapshot);
    return snapshot.result;
  }
}

/** One snapshot for several requests. It is dropped only when all of them have gone. */
class JointSnapshot {
  readonly result: Promise<Taken>;
  readonly #feed: Feed;
  readonly #readers: Work[];
  /** Null until the records are taken, so whoever joins before then gets them as they are later still. */
  #index: number | null = null;
  #failed = false;

  /** A selection's key includes its caller's rights, so whoever joins later has the same share as `first`. */
  constructor(feed: Feed, selected: Selection, first: Work) {
    this.#feed = feed;
    this.#readers = [first];
    const work = new Work(first.share, () => (this.#failed ||= this.#readers.every((each) => each.isAbandoned())));
    this.result = this.#take(selected, work).catch((error: unknown) => {
      this.#failed = true;
      throw error;
    });
  }

  /** False if it is too late: the feed has moved on, or the snapshot was given up. */
  join(reader: Work): boolean {
    if (this.#failed || (this.#index !== null && this.#index !== this.#feed.index)) return false;
    this.#readers.push(reader);
    return true;
  }

  /** A small snapshot does not queue behind large ones. A large one holds no records while it queues. */
  async #take(selected: Selection, work: Work): Promise<Taken> {
    await work.turn({ first: true });
    const candidates = this.#feed.candidates(selected);
    if (candidates.length <= LARGE_RECORDS) return this.#narrow(candidates, selected, work);
    return work.costly("large snapshots", () => this.#narrow(this.#feed.candidates(selected), selected, work));
  }

  /** `candidates` must be those of this moment. Records never change in place, so the rest may take its time. */
  async #narrow(candidates: PackedRecord[], selected: Selection, work: Work): Promise<Taken> {
    const index = currentIndex(this.#feed);
    this.#index = index;
    const slices = work.slices();
    const matches: PackedRecord[] = [];
    await slices.each(candidates, (packed) => selected.matches(unpackRecord(packed)) && matches.push(packed));
    return { index, allocations: await sortedById(matches, slices) };
  }
}
