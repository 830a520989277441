import fc from "fast-check";
import { expect, test, vi } from "vitest";
import { Memo } from "../../src/agent/enforce/plan/memo.ts";

test("`map` gives what mapping afresh would, whatever the passes before were", () => {
  const pass = fc.tuple(fc.constantFrom("x", "x", "y"), fc.array(fc.constantFrom(..."abcde"), { maxLength: 8 }));
  fc.assert(
    fc.property(fc.array(pass), (passes) => {
      const memo = new Memo();
      for (const [input, texts] of passes) {
        const make = (text) => input + text;
        expect(memo.map("key", [input], texts, make)).toEqual(texts.map(make));
        memo.endPass();
      }
    }),
    { seed: 1, numRuns: 500 },
  );
});

test("`map` asks only about the texts that an update has added", () => {
  const [memo, make] = [new Memo(), vi.fn((text) => text)];
  memo.map("key", [], ["a", "b", "c"], make);
  memo.endPass();
  make.mockClear();
  memo.map("key", [], ["a", "c", "d"], make);
  expect(make.mock.calls).toEqual([["d"]]);
});
