import { expect, test } from "vitest";
import { parseTime } from "../../src/cli/consume/time.ts";
import { periodText } from "../../src/input/logged-time.ts";

const now = new Date(2026, 2, 1, 9, 30);

test.each([
  ["03:12", new Date(2026, 2, 1, 3, 12)],
  ["23:59:30", new Date(2026, 1, 28, 23, 59, 30)],
  ["90m", new Date(2026, 2, 1, 8, 0)],
  ["1h ago", new Date(2026, 2, 1, 8, 30)],
  ["2026-01-31 03:12", new Date(2026, 0, 31, 3, 12)],
  ["2026-01-31T03:12+02:00", new Date("2026-01-31T01:12:00Z")],
  ["2026-01-31t03:12:00.250z", new Date("2026-01-31T03:12:00.250Z")],
])("--at %s", (text, time) => {
  expect(parseTime(text, now).from).toEqual(time);
});

test.each([
  ["03:12", 60_000, "03:12Z"],
  ["03:12:05", 1_000, "03:12:05Z"],
  ["[31/Jan/2026:03:12:05 +0000]", 1_000, "03:12:05Z"],
  ["1769829125", 1_000, "03:12:05Z"],
  ["1769829125000", 1, "03:12:05.000Z"],
  ["03:12:05,250", 1, "03:12:05.250Z"],
])("--at %s lasts %i ms, and is passed on as such", (text, lengthMs, ending) => {
  const period = parseTime(/^\d\d:/.test(text) ? `${text} UTC` : text, now);
  expect([period.to - period.from + 1, periodText(period).slice(11)]).toEqual([lengthMs, ending]);
});

test.each(["", "12", "24:00", "2026-02-30 03:12", "2026-01-31", "yesterday"])("--at %j is refused", (text) => {
  expect(() => parseTime(text, now)).toThrow("Give a time");
});
