import { closeSync, constants, openSync, readSync } from "node:fs";

/**
 * Reads a bbolt file that another process is writing, with no lock and no copy. A commit never overwrites the pages
 * of the commit before it, so what was read is sound if the newest commit is still the same afterwards.
 */

/** Gives up to `length` bytes of the file, as they are now. */
export type ReadAt = (position: number, length: number) => Buffer;

/** A bucket's entries by key. Each is read only when asked for, so that jobs and tokens stay in the file. */
export type Bucket = Map<string, BoltEntry>;

export interface BoltEntry {
  key: Buffer;
  value: () => Buffer;
  bucket: () => Bucket;
  /** The entries of its bucket in the order of their keys, from just after the given one. */
  entries: (after?: Buffer) => Iterable<BoltEntry>;
}

export class TornReadError extends Error {}

const MAGIC = 0xed0cdaed;
const FORMAT = 2;
/** The size of a page's header, of each element after it, and of a bucket's header. */
const HEADER = 16;
const META_SIZE = 64;
const COMMIT_OFFSET = 48;
const BRANCH_PAGE = 1;
const LEAF_PAGE = 2;
const BUCKET_ELEMENT = 1;
/** bbolt takes the system's page size. */
const PAGE_SIZES = [4096, 8192, 16_384, 32_768, 65_536];
const MAX_KEY_BYTES = 32_768;
/** Far above any task's state, so a larger size is damage. */
const MAX_VALUE_BYTES = 64 << 20;
/** One entry takes a fraction of a millisecond to read, and a commit waits for the disk. So few tries are ever torn. */
const MAX_TORN_TRIES = 50;

interface MetaPage {
  pageSize: number;
  root: number;
  pages: number;
  commit: bigint;
}

/** Runs `read` on the root bucket. Throws `TornReadError` when a commit came between: try again. */
export function viewBolt<T>(readAt: ReadAt, read: (root: Bucket, requireSameCommit: () => void) => T): T {
  const meta = newestMeta(readAt);
  // The next commit goes to the other of the first two pages, and a later one leaves a higher number there too.
  const nextAt = Number((meta.commit + 1n) % 2n) * meta.pageSize;
  const requireSameCommit = (): void => {
    const commit = readAt(nextAt + HEADER + COMMIT_OFFSET, 8);
    // Its checksum is slow to verify, so that waits until the number says that there may be news.
    if (commit.length === 8 && commit.readBigUInt64LE() === meta.commit - 1n) return;
    if (newestMeta(readAt).commit !== meta.commit) throw new TornReadError("it changed during every read");
  };
  let result: T;
  try {
    result = read(byKey(new Tree(readAt, meta).entries(meta.root)), requireSameCommit);
  } catch (error) {
    // Reused pages look like damage.
    requireSameCommit();
    throw error;
  }
  requireSameCommit();
  return result;
}

/**
 * Reads each entry of a top-level bucket. A busy writer leaves no gap long enough to read them all from one commit, so
 * each is read from one commit, and after a torn read the scan goes on from the last entry that was sound.
 */
export function scanBolt<T>(
  readAt: ReadAt,
  open: (root: Bucket) => BoltEntry | undefined,
  read: (entry: BoltEntry) => T,
): T[] {
  const results: T[] = [];
  let after: Buffer | undefined;
  for (let torn = 0; ; ) {
    try {
      return viewBolt(readAt, (root, requireSameCommit) => {
        for (const entry of open(root)?.entries(after) ?? []) {
          const result = read(entry);
          requireSameCommit();
          results.push(result);
          after = entry.key;
          torn = 0;
        }
        return results;
      });
    } catch (error) {
      if (!(error instanceof TornReadError) || ++torn >= MAX_TORN_TRIES) throw error;
    }
  }
}

function byKey(entries: Iterable<BoltEntry>): Bucket {
  return new Map(Array.from(entries, (entry) => [entry.key.toString(), entry]));
}

/** Commits take turns on the first two pages. One that is half written fails its checksum, and the other counts. */
function newestMeta(readAt: ReadAt): MetaPage {
  const first = metaAt(readAt, 0);
  const second = (first ? [first.pageSize] : PAGE_SIZES).map((size) => metaAt(readAt, size)).find(Boolean);
  const newest = first && second && second.commit > first.commit ? second : (first ?? second);
  if (newest === undefined) throw new Error("it is not a bbolt database of a known format");
  return newest;
}

function metaAt(readAt: ReadAt, position: number): MetaPage | undefined {
  const bytes = readAt(position + HEADER, META_SIZE);
  if (bytes.length < META_SIZE || bytes.readUInt32LE(0) !== MAGIC || bytes.readUInt32LE(4) !== FORMAT) return undefined;
  if (fnv1a(bytes.subarray(0, 56)) !== bytes.readBigUInt64LE(56)) return undefined;
  const pageSize = bytes.readUInt32LE(8);
  return { pageSize, root: uint64(bytes, 16), pages: uint64(bytes, 40), commit: bytes.readBigUInt64LE(COMMIT_OFFSET) };
}

function fnv1a(bytes: Buffer): bigint {
  return bytes.reduce((hash, byte) => BigInt.asUintN(64, (hash ^ BigInt(byte)) * 0x100000001b3n), 0xcbf29ce484222325n);
}

function uint64(bytes: Buffer, offset: number): number {
  return Number(bytes.readBigUInt64LE(offset));
}

function ensure(sound: boolean, fault: string): void {
  if (!sound) throw new Error(`it is damaged: ${fault}`);
}

/** The B+tree of one commit. Positions are from the start of the file. */
class Tree {
  readonly #readAt: ReadAt;
  readonly #meta: MetaPage;
  /** A page has one parent. Holding to that ends every walk, whatever the file holds. */
  readonly #visited = new Set<number>();

  constructor(readAt: ReadAt, meta: MetaPage) {
    this.#readAt = readAt;
    this.#meta = meta;
  }

  entries(page: number, after?: Buffer): Iterable<BoltEntry> {
    const { pageSize, pages } = this.#meta;
    ensure(page >= 2 && page < pages && !this.#visited.has(page), "a page is out of place");
    this.#visited.add(page);
    const header = this.#bytes(page * pageSize, HEADER);
    ensure(uint64(header, 0) === page, "a page has another's number");
    return this.#node(page * pageSize, (page + 1 + header.readUInt32LE(12)) * pageSize, header, after);
  }

  *#node(start: number, end: number, header: Buffer, after: Buffer | undefined): Generator<BoltEntry> {
    const kind = header.readUInt16LE(8);
    const size = header.readUInt16LE(10) * HEADER;
    ensure((kind === BRANCH_PAGE || kind === LEAF_PAGE) && start + HEADER + size <= end, "a page is no tree node");
    const elements = this.#bytes(start + HEADER, size);
    /** An element gives where its key is, from its own position, and then the key's size. */
    const keyOf = (offset: number): { key: Buffer; keyEnd: number } => {
      const field = offset + (kind === LEAF_PAGE ? 4 : 0);
      const keyAt = start + HEADER + offset + elements.readUInt32LE(field);
      const keySize = elements.readUInt32LE(field + 4);
      ensure(keySize <= MAX_KEY_BYTES && keyAt + keySize <= end, "an entry overruns its page");
      return { key: this.#bytes(keyAt, keySize), keyEnd: keyAt + keySize };
    };
    for (let offset = 0; offset < size; offset += HEADER) {
      if (kind === BRANCH_PAGE) {
        // A branch's keys are the first of each child.
        const passed = after !== undefined && offset + HEADER < size && keyOf(offset + HEADER).key.compare(after) <= 0;
        if (!passed) yield* this.entries(uint64(elements, offset + 8), after);
        continue;
      }
      const { key, keyEnd } = keyOf(offset);
      const valueSize = elements.readUInt32LE(offset + 12);
      ensure(keyEnd + valueSize <= end, "an entry overruns its page");
      if (after !== undefined && key.compare(after) <= 0) continue;
      yield this.#entry(key, keyEnd, valueSize, elements.readUInt32LE(offset) === BUCKET_ELEMENT);
    }
  }

  #entry(key: Buffer, valueAt: number, valueSize: number, isBucket: boolean): BoltEntry {
    const entries = (after?: Buffer): Iterable<BoltEntry> => {
      ensure(isBucket && valueSize >= HEADER, "a bucket was expected");
      const root = uint64(this.#bytes(valueAt, HEADER), 0);
      if (root !== 0) return this.entries(root, after);
      // A small bucket has no page of its own: its one leaf follows its header.
      return this.#node(valueAt + HEADER, valueAt + valueSize, this.#bytes(valueAt + HEADER, HEADER), after);
    };
    const value = (): Buffer => {
      ensure(!isBucket && valueSize <= MAX_VALUE_BYTES, "a value was expected");
      return this.#bytes(valueAt, valueSize);
    };
    return { key, value, entries, bucket: () => byKey(entries()) };
  }

  #bytes(position: number, length: number): Buffer {
    const bytes = this.#readAt(position, length);
    ensure(bytes.length === length, "it ends too soon");
    return bytes;
  }
}

/** Opens the file for as long as `read` runs. */
export function withFile<T>(path: string, read: (readAt: ReadAt) => T): T {
  const fd = openSync(path, constants.O_RDONLY | constants.O_NONBLOCK);
  try {
    return read((position, length) => {
      const bytes = Buffer.allocUnsafe(length);
      return bytes.subarray(0, readSync(fd, bytes, 0, length, position));
    });
  } finally {
    closeSync(fd);
  }
}
