import { expect, test } from "vitest";
import { FiledRecords } from "../../src/feed/filed-records.ts";
import { compileSelector } from "../../src/model/selector.ts";
import { workload } from "../policy/samples.ts";

const IPS = ["10.0.0.1", "10.0.0.2", "10.0.1.1"];
/** Every list of up to three of them. */
const LISTS = [
  [],
  ...IPS.flatMap((a) => [
    [a],
    ...IPS.flatMap((b) =>
      a === b
        ? []
        : [
            [a, b],
            [a, b, ...IPS.filter((c) => c !== a && c !== b)],
          ],
    ),
  ]),
];

test("a record is found by each neighbourhood of its addresses, and by no other, whichever it had before", () => {
  for (const before of LISTS) {
    for (const after of LISTS) {
      const records = new FiledRecords();
      for (const ips of [before, after]) records.put("db-1", workload("db-1", 1, ips));
      for (const prefix of ["10.0.0.", "10.0.1."]) {
        const found = records.under(compileSelector({ ip: [`${prefix}0/24`] }).keys).length;
        const expected = Number(after.some((ip) => ip.startsWith(prefix)));
        expect({ before, after, prefix, found }).toEqual({ before, after, prefix, found: expected });
      }
    }
  }
});
