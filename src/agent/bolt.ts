/**
 * Reads a bbolt file that another process is writing, with no lock and no copy. A commit never overwrites the pages
 * of the commit before it, so what was read is whole if the newest commit is still the same afterwards.
 */

/** Gives up to `length` bytes of the file, as they are now. */
export type ReadAt = (position: number, length: number) => Buffer;

/** A bucket's entries by key. Each is read only when asked for, so that jobs and tokens stay in the file. */
export type Bucket = Map<string, { value: () => Buffer; bucket: () => Bucket }>;

export class TornReadError extends Error {}

const MAGIC = 0xed0cdaed;
const FORMAT = 2;
/** The size of a page's header, of each element after it, and of a bucket's header. */
const HEADER = 16;
const META_SIZE = 64;
const BRANCH_PAGE = 1;
const LEAF_PAGE = 2;
const BUCKET_ELEMENT = 1;
/** bbolt takes the system's page size. */
const PAGE_SIZES = [4096, 8192, 16_384, 32_768, 65_536];
const MAX_KEY_BYTES = 32_768;
/** Far above any task's state, so a larger size is damage. */
const MAX_VALUE_BYTES = 64 << 20;

interface Meta {
  pageSize: number;
  root: number;
  pages: number;
  commit: bigint;
}

/** Runs `read` on the root bucket. Throws `TornReadError` when a commit came between: try again. */
export function viewBolt<T>(readAt: ReadAt, read: (root: Bucket) => T): T {
  const meta = newestMeta(readAt);
  const requireSameCommit = (): void => {
    if (newestMeta(readAt).commit !== meta.commit) throw new TornReadError("it changed during every read");
  };
  let result: T;
  try {
    result = read(new Tree(readAt, meta).bucket(meta.root));
  } catch (error) {
    // Reused pages look like damage.
    requireSameCommit();
    throw error;
  }
  requireSameCommit();
  return result;
}

/** Commits take turns on the first two pages. One that is half written fails its checksum, and the other counts. */
function newestMeta(readAt: ReadAt): Meta {
  const first = metaAt(readAt, 0);
  const second = (first ? [first.pageSize] : PAGE_SIZES).map((size) => metaAt(readAt, size)).find(Boolean);
  const newest = first && second && second.commit > first.commit ? second : (first ?? second);
  if (newest === undefined) throw new Error("it is not a bbolt database of a known format");
  return newest;
}

function metaAt(readAt: ReadAt, position: number): Meta | undefined {
  const bytes = readAt(position + HEADER, META_SIZE);
  if (bytes.length < META_SIZE || bytes.readUInt32LE(0) !== MAGIC || bytes.readUInt32LE(4) !== FORMAT) return undefined;
  if (fnv1a(bytes.subarray(0, 56)) !== bytes.readBigUInt64LE(56)) return undefined;
  const pageSize = bytes.readUInt32LE(8);
  return { pageSize, root: uint64(bytes, 16), pages: uint64(bytes, 40), commit: bytes.readBigUInt64LE(48) };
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
  readonly #meta: Meta;
  /** A page has one parent. Holding to that ends every walk, whatever the file holds. */
  readonly #visited = new Set<number>();

  constructor(readAt: ReadAt, meta: Meta) {
    this.#readAt = readAt;
    this.#meta = meta;
  }

  bucket(page: number, into: Bucket = new Map()): Bucket {
    const { pageSize, pages } = this.#meta;
    ensure(page >= 2 && page < pages && !this.#visited.has(page), "a page is out of place");
    this.#visited.add(page);
    const header = this.#bytes(page * pageSize, HEADER);
    ensure(uint64(header, 0) === page, "a page has another's number");
    return this.#node(page * pageSize, (page + 1 + header.readUInt32LE(12)) * pageSize, header, into);
  }

  #node(start: number, end: number, header: Buffer, into: Bucket): Bucket {
    const kind = header.readUInt16LE(8);
    const size = header.readUInt16LE(10) * HEADER;
    ensure((kind === BRANCH_PAGE || kind === LEAF_PAGE) && start + HEADER + size <= end, "a page is no tree node");
    const elements = this.#bytes(start + HEADER, size);
    for (let offset = 0; offset < size; offset += HEADER) {
      if (kind === BRANCH_PAGE) {
        this.bucket(uint64(elements, offset + 8), into);
        continue;
      }
      const isBucket = elements.readUInt32LE(offset) === BUCKET_ELEMENT;
      const keyAt = start + HEADER + offset + elements.readUInt32LE(offset + 4);
      const keySize = elements.readUInt32LE(offset + 8);
      const valueAt = keyAt + keySize;
      const valueSize = elements.readUInt32LE(offset + 12);
      ensure(keySize <= MAX_KEY_BYTES && valueAt + valueSize <= end, "an entry overruns its page");
      into.set(this.#bytes(keyAt, keySize).toString(), {
        value: () => {
          ensure(!isBucket && valueSize <= MAX_VALUE_BYTES, "a value was expected");
          return this.#bytes(valueAt, valueSize);
        },
        bucket: () => {
          ensure(isBucket && valueSize >= HEADER, "a bucket was expected");
          const root = uint64(this.#bytes(valueAt, HEADER), 0);
          if (root !== 0) return this.bucket(root);
          // A small bucket has no page of its own: its one leaf follows its header.
          return this.#node(valueAt + HEADER, valueAt + valueSize, this.#bytes(valueAt + HEADER, HEADER), new Map());
        },
      });
    }
    return into;
  }

  #bytes(position: number, length: number): Buffer {
    const bytes = this.#readAt(position, length);
    ensure(bytes.length === length, "it ends too soon");
    return bytes;
  }
}
