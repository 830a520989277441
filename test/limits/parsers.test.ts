import fc from "fast-check";
import { expect, test } from "vitest";
import { parseDurationMs } from "../../src/input/duration.ts";
import { byAllocation } from "../../src/sources/registration.ts";

const FUZZ = { seed: 4656, numRuns: 1_000 };
const UNIT_MS = { ms: 1, s: 1_000, m: 60_000, h: 3_600_000, d: 86_400_000 };

test("a duration is the sum of its parts", () => {
  const part = fc.tuple(fc.nat(400_000), fc.constantFrom(...Object.keys(UNIT_MS)));
  fc.assert(
    fc.property(fc.array(part, { minLength: 1, maxLength: 5 }), (parts) => {
      const text = parts.map(([quarters, unit]) => `${quarters / 4}${unit}`).join("");
      const sum = parts.reduce((ms, [quarters, unit]) => ms + (quarters / 4) * UNIT_MS[unit], 0);
      expect(parseDurationMs(text)).toBe(Math.round(sum));
    }),
    FUZZ,
  );
});

test("any text is no duration, or a whole number of milliseconds with a unit", () => {
  fc.assert(
    fc.property(fc.string({ unit: fc.constantFrom(..."019.-e ,msh\n"), maxLength: 6 }), (text) => {
      const ms = parseDurationMs(text);
      expect(ms === null || (Number.isInteger(ms) && ms >= 0 && /^(0|\d[^-e ,\n]*[msh])$/.test(text))).toBe(true);
    }),
    FUZZ,
  );
});

const filed = (ID) =>
  [...byAllocation("consul", [{ ID, name: "www", ModifyIndex: 1 }])].map(([id, [{ key }]]) => [id, key]);

test("a service belongs to the allocation at the start of its ID, whatever the job has put after it", () => {
  const rest = fc.oneof(
    fc.string({ unit: "binary", minLength: 1 }),
    fc.uuid().map((id) => `_nomad-task-${id}-www`),
  );
  fc.assert(
    fc.property(fc.uuid(), rest, (id, key) => {
      expect(filed(`_nomad-task-${id}-${key}`)).toEqual([[id, key]]);
    }),
    FUZZ,
  );
});

test("a service that no workload made belongs to none", () => {
  const before = fc.oneof(fc.constantFrom("_nomad-client-", "_nomad-server-", "x\n_nomad-task-"), fc.string());
  fc.assert(
    fc.property(before, fc.uuid(), (prefix, id) => {
      expect(filed(`${prefix}${id}-main-www-http`)).toEqual([]);
    }),
    FUZZ,
  );
});
