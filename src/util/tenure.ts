/** A time for which something, such as an address, was one holder's. */
export interface Tenure<T> {
  holder: T;
  fromMs: number;
  /** Infinite while it lasts. */
  toMs: number;
}

/** Whose packets a counter may have counted: those of its last packet, and those of any of them. */
export interface Holders<T> {
  last: T[];
  all: T[];
}

/** nft gives the time of a counter's last packet in whole seconds. */
const PRECISION_MS = 1_000;
/** A new holder can send for this long before we have heard of it. */
const UNNOTICED_MS = 5_000;

/** The earliest that the last packet can have come, of those that came after `sinceMs` and no later than `lastMs`. */
export function earliestLast(sinceMs: number | undefined, lastMs: number): number {
  return Math.min(lastMs, Math.max(sinceMs ?? 0, lastMs - PRECISION_MS));
}

/** Each list has the latest holder last. */
export function holdersOf<T>(tenures: Iterable<Tenure<T>>, sinceMs: number | undefined, lastMs: number): Holders<T> {
  const sorted = [...tenures].sort((a, b) => a.fromMs - b.fromMs);
  const between = (from: number, to: number): T[] => [
    ...new Set(sorted.flatMap(({ holder, fromMs, toMs }) => (fromMs <= to && toMs > from ? [holder] : []))),
  ];
  const earliest = earliestLast(sinceMs, lastMs);
  const known = between(earliest, lastMs);
  const last = known.length > 0 ? known : between(lastMs, lastMs + UNNOTICED_MS).slice(0, 1);
  return { last, all: [...new Set([...between(sinceMs ?? earliest, lastMs), ...last])] };
}
