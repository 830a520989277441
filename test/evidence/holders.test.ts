import { expect, test } from "vitest";
import { Holders } from "../../src/evidence/holders.ts";
import { address, record } from "../model/samples.ts";

// Any work for each of the other holders would take this past the test's time limit.
test("200,000 allocations can share an address and leave it, and only the first and the last are told", () => {
  const holders = new Holders();
  const holding = record("any", { addresses: [address("10.0.0.1")] });
  const ids = Array.from({ length: 200_000 }, (_, n) => String(n));
  const conflict = () => holders.withConflicts(holding).addresses[0].conflict;
  expect(ids.flatMap((id) => holders.update(id, holding))).toEqual(["0"]);
  expect(conflict()).toBe(true);
  expect(ids.slice(0, -1).flatMap((id) => holders.update(id, null))).toEqual(["199999"]);
  expect(conflict()).toBe(false);
});
