import { createHash } from "node:crypto";

// How much a job may put into a record. Each limit is far above real use, and docs/addresses.md states them all.

export const LIMITS = {
  /** The characters of a job's, group's, task's, service's or network's name, of a port's label or an address. */
  name: 256,
  /** The characters of the published meta's keys and values together. */
  meta: 16_384,
  tasks: 100,
  services: 100,
  checks: 200,
  ports: 1_000,
  /** The characters of the ports' labels together. */
  portLabels: 32_768,
  tags: 500,
  /** The characters of the tags together. */
  tagText: 32_768,
};

const CUT = /…[\da-f]{8}$/;

/** A text that is too long ends in a digest instead, so that two which differ still do. */
export function cutName(text: string, most = LIMITS.name): string {
  if (text.length <= most) return text;
  const digest = createHash("sha256").update(text).digest("hex").slice(0, 8);
  // A slice would keep the whole text alive.
  return `${Buffer.from(text.slice(0, most - 9)).toString()}…${digest}`;
}

export function isCut(text: string | null): boolean {
  return text?.length === LIMITS.name && CUT.test(text);
}

/** The first items whose sizes together are within `most`. */
export function firstWithin<T>(items: readonly T[], most: number, sizeOf: (item: T) => number): T[] {
  let left = most;
  return items.filter((item) => {
    left -= sizeOf(item);
    return left >= 0;
  });
}
