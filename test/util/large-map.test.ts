import fc from "fast-check";
import { expect, test } from "vitest";
import { LargeMap } from "../../src/util/large-map.ts";

const SIZE = 140_000;
const keyOf = (n) => `id-${n}`;

function filled(size) {
  const map = new LargeMap<number>();
  for (let n = 0; n < size; n++) map.set(keyOf(n), n);
  return map;
}

test("it answers as a Map does while it grows and shrinks across the size of its first part", () => {
  const large = filled(SIZE);
  const plain = new Map(Array.from({ length: SIZE }, (_, n) => [keyOf(n), n]));
  // Few keys, so that each is deleted and set again: some of the first part, some beyond it, and some new ones.
  const key = fc.tuple(fc.constantFrom(0, SIZE - 20, SIZE), fc.nat(19)).map(([from, n]) => keyOf(from + n));
  for (const [id, value] of fc.sample(fc.tuple(key, fc.option(fc.nat(), { freq: 2 })), { seed: 1, numRuns: 5_000 })) {
    if (value === null) expect(large.delete(id)).toBe(plain.delete(id));
    else for (const map of [large, plain]) map.set(id, value);
    expect([large.size, large.has(id), large.get(id)]).toEqual([plain.size, plain.has(id), plain.get(id)]);
  }
  const values = [...large.values()];
  expect(values).toHaveLength(plain.size);
  expect([...large.keys()].filter((id, at) => plain.get(id) !== values[at])).toEqual([]);

  large.clear();
  expect([large.size, [...large.keys()], large.get(keyOf(SIZE - 30))]).toEqual([0, [], undefined]);
});

test.each([100, SIZE])("each of %i entries is listed once, though they are deleted on the way", (size) => {
  const map = filled(size);
  let deleted = 0;
  for (const key of map.keys()) deleted += Number(map.delete(key));
  expect([deleted, map.size]).toEqual([size, 0]);
});

test("a small one keeps the order of its entries", () => {
  expect([...filled(100).values()]).toEqual(Array.from({ length: 100 }, (_, n) => n));
});
