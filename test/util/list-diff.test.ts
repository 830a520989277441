import fc from "fast-check";
import { expect, test } from "vitest";
import { diffLists } from "../../src/util/list-diff.ts";

const texts = fc.array(fc.constantFrom(..."abcdefgh"), { maxLength: 12 });
const onlyIn = (list, other) => [...new Set(list)].filter((text) => !other.includes(text)).sort();

function expectExact(before, after) {
  const { removed, added } = diffLists(before, after);
  expect([removed.toSorted(), added.toSorted()]).toEqual([onlyIn(before, after), onlyIn(after, before)]);
}

test("it gives what only one list has, once, whatever their order and repeats", () => {
  fc.assert(fc.property(texts, texts, expectExact), { seed: 1, numRuns: 3_000 });
});

test("it does so for lists that share their start, middle and end", () => {
  const edited = fc.array(fc.tuple(texts, fc.constantFrom("before", "after", "both", "both")), { maxLength: 5 });
  const side = (parts, other) => parts.flatMap(([part, where]) => (where === other ? [] : part));
  fc.assert(
    fc.property(edited, (parts) => expectExact(side(parts, "after"), side(parts, "before"))),
    { seed: 1, numRuns: 3_000 },
  );
});
