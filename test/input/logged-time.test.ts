import { afterAll, beforeAll, expect, test, vi } from "vitest";
import { loggedTime } from "../../src/input/logged-time.ts";

beforeAll(() => void vi.stubEnv("TZ", "Europe/Berlin"));
afterAll(() => void vi.unstubAllEnvs());

const now = new Date("2026-03-01T08:30:00Z");

test.each([
  "2026-01-31T02:12:05Z",
  "2026-01-31 03:12:05",
  "2026-01-31T04:12:05+0200",
  "2026-01-30T20:42:05-05:30",
  "2026-01-31 02:12:05 UTC",
  "2026-01-31 02:12:05.000000123 +0000 UTC",
  "2026-01-31 03:12:05,000",
  "2026-01-31 04:12:05+02",
  "2026/01/31 03:12:05",
  "20260131T021205Z",
  "1769825525",
  "@1769825525.000",
  "1769825525000",
  "1769825525000000000",
  "Jan 31 03:12:05",
  "[31/Jan/2026:02:12:05 +0000]",
  "31/Jan/2026:03:12:05.000",
  "31-Jan-2026 03:12:05.000",
  "Sat, 31 Jan 2026 02:12:05 GMT",
  "Sat Jan 31 03:12:05 CET 2026",
  "[Sat Jan 31 03:12:05.000123 2026]",
  "Sat Jan 31 2026 03:12:05 GMT+0100 (Central European Standard Time)",
  "January 31st, 2026 at 3:12:05\u202fAM",
  "31.01.2026 03:12:05",
  "1/31/2026, 3:12:05 AM",
  '\uFEFF time="2026-01-31T02:12:05Z"\r\n',
  "2026\u201101\u201130 21:12:05 \u221205:00",
])("%j is the same moment", (text) => {
  expect(loggedTime(text, now).toISOString()).toBe("2026-01-31T02:12:05.000Z");
});

test.each([
  ["Dec  5 23:59:59", "2025-12-05T22:59:59.000Z"],
  ["Feb 29 12:00", "2024-02-29T11:00:00.000Z"],
  ["09:00 UTC", "2026-02-28T09:00:00.000Z"],
  ["12:05 am", "2026-02-28T23:05:00.000Z"],
  ["2025-07-01 12:00", "2025-07-01T10:00:00.000Z"],
  ["1769825525.25", "2026-01-31T02:12:05.250Z"],
  ["now", now.toISOString()],
])("%j is %s", (text, time) => {
  expect(loggedTime(text, now).toISOString()).toBe(time);
});

test.each([
  ["01/02/2026 03:12", "the day or the month first"],
  ["26-01-31 03:12", "four digits"],
  ["2026-01-31 03:12 CST", "CST is ambiguous"],
  ["2025-10-26 02:30", "2025-10-26T00:30:00.000Z or 2025-10-26T01:30:00.000Z"],
  ["2025-03-30 02:30", "the clocks skipped"],
  ["2026-02-30 03:12", "no such date"],
  ["2026-13-01 03:12", "no such date"],
  ["2026-01-31", "a whole day"],
  ["Sat 03:12", "Give a time"],
  ["17698255250", "Give a time"],
  ["2026-01-31 03:12 +25:00", "Give a time"],
  ["9".repeat(100_000), "Give a time"],
])("a time that is ambiguous or wrong is refused with the cause (%#)", (text, cause) => {
  expect(() => loggedTime(text, now)).toThrow(cause);
});

test("a date alone can stand for either end of its day, and a zone can be demanded", () => {
  const ends = ["start", "end"].map((day) => loggedTime("2026-01-31", now, { day }).toISOString());
  expect(ends).toEqual(["2026-01-30T23:00:00.000Z", "2026-01-31T22:59:59.999Z"]);
  expect(() => loggedTime("2026-01-31 03:12", now, { needsZone: true })).toThrow("no time zone");
  expect(() => loggedTime("0", now, { needsZone: true })).toThrow("now or 1970");
});
