import { parseDurationMs } from "./duration.ts";

// Times as people paste them from logs and abuse reports. A wrong guess would blame the wrong workload, so a time that
// could mean two moments is refused, with the reason. The page runs this too, so it uses no package.

const MONTHS = "january february march april may june july august september october november december".split(" ");
const WEEKDAY = /\b(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\b/;
/** Hours east of UTC. Abbreviations that several zones share, such as CST, IST and BST, are left out. */
const ZONES = new Map(
  Object.entries({
    z: 0,
    ut: 0,
    utc: 0,
    gmt: 0,
    wet: 0,
    west: 1,
    cet: 1,
    cest: 2,
    eet: 2,
    eest: 3,
    jst: 9,
    edt: -4,
    pdt: -7,
  }),
);
const CLOCK = /(?<=^|[\st_,]|\d{4}:)(\d\d?):(\d\d)(?::(\d\d)(?:[.,](\d+))?)?(?: ?([ap])m\b)?/;
const OFFSET = /^(?:utc|gmt)? ?([+-])(\d\d?):?([0-5]\d)?(?: [a-z]{1,5}| \(.*\))?$/;
const EXAMPLES = "Give a time such as 03:12, '2026-01-31 03:12' or 2026-01-31T03:12:00Z, or 10m for ago.";

export interface TimeOptions {
  /** Which end of the day a date alone stands for. Without this, it is refused. */
  day?: "start" | "end";
  /** Refuses a time without an offset, where our zone may not be that of whoever wrote it. */
  needsZone?: boolean;
}

/** A date's parts. Those that are null were not written. */
type Day = [year: number | null, month: number | null, day: number | null];

/** Without a year or a date, it is the last such time before `now`. Without an offset, it is local. */
export function loggedTime(given: string, now = new Date(), options: TimeOptions = {}): Date {
  const text = tidy(given);
  // A person means "now" by it, and a program the start of the epoch.
  if (text === "0" && options.needsZone) throw new Error("0 could mean now or 1970: leave it out, or write the time");
  const agoMs = text === "now" ? 0 : parseDurationMs(text.replace(/ ago$/, ""));
  if (agoMs !== null) return new Date(Math.max(0, now.getTime() - agoMs));
  // Seconds since the epoch, with any fraction: after a point, or run on as milli-, micro- or nanoseconds.
  const [, seconds, fraction] = /^@?(\d{10})(?:\.(?=\d)|(?=(?:\d{3}){0,3}$))(\d*)$/.exec(text) ?? [];
  if (seconds !== undefined) return new Date(Number(seconds) * 1000 + milliseconds(fraction));

  const clock = CLOCK.exec(text);
  if (clock === null) return wholeDay(text, now, options);
  // `date` and Apache's error log put the year last, after the time and the zone.
  const rest = text.slice(clock.index + clock[0].length);
  const [, zone = "", year = ""] = /^(.*?)(?: (\d{4}))?$/.exec(rest) ?? [];
  const day = parseDay(`${text.slice(0, clock.index).replace(/(?<=\d)[t_:]$|,? at $/, "")} ${year}`);
  return moment(day, timeOfDayMs(clock), parseZone(zone.trim(), options), now);
}

/** Both ends are included. */
export interface Period {
  from: Date;
  to: Date;
}

/** Logs drop the fraction, so a time in whole seconds stands for all of that second, and one in minutes for that minute. */
export function loggedPeriod(given: string, now = new Date(), options: TimeOptions = {}): Period {
  const from = loggedTime(given, now, options);
  const text = tidy(given);
  const [clock, , , second, fraction] = CLOCK.exec(text) ?? [];
  const inSeconds = /^@?\d{10}$/.test(text) || (second !== undefined && fraction === undefined);
  const lengthMs = inSeconds ? 1_000 : clock !== undefined && second === undefined ? 60_000 : 1;
  return { from, to: new Date(from.getTime() + lengthMs - 1) };
}

/** In RFC 3339, with only as many digits as make it stand for the whole period. */
export function periodText({ from, to }: Period): string {
  const lengthMs = to.getTime() - from.getTime() + 1;
  return `${from.toISOString().slice(0, { 60000: 16, 1000: 19 }[lengthMs] ?? 23)}Z`;
}

function tidy(text: string): string {
  if (text.length > 200) throw new Error(EXAMPLES);
  return text
    .toLowerCase()
    .replace(/[\p{Cf}"'`“”‘’[\]<>]/gu, "")
    .replace(/[\u2010-\u2015\u2212]/g, "-")
    .replace(/\s+/g, " ")
    .trim()
    .replace(/^\w+=|[,;.:]$/g, "")
    .replace(/^(\d{4})(\d\d)(\d\d)t(\d\d)(\d\d)(\d\d)/, "$1-$2-$3t$4:$5:$6");
}

function wholeDay(text: string, now: Date, options: TimeOptions): Date {
  const day = parseDay(text);
  if (day[2] === null) throw new Error(EXAMPLES);
  if (options.day === undefined) throw new Error(`${text} is a whole day. ${EXAMPLES}`);
  const offsetMs = parseZone("", options);
  const noon = moment(day, 12 * 3_600_000, offsetMs, new Date(now.getTime() + 12 * 3_600_000));
  return new Date(options.day === "start" ? noon.setHours(0, 0, 0, 0) : noon.setHours(23, 59, 59, 999));
}

function milliseconds(fraction = ""): number {
  return Number(fraction.padEnd(3, "0").slice(0, 3));
}

function timeOfDayMs([, hour, minute, second = "0", fraction, half]: RegExpExecArray): number {
  const [hours, minutes, seconds] = [Number(hour), Number(minute), Number(second)];
  if (hours > (half === undefined ? 23 : 12) || minutes > 59 || seconds > 60) throw new Error(EXAMPLES);
  const sinceMidnight = half === undefined ? hours : (hours % 12) + (half === "p" ? 12 : 0);
  // The 60th is a leap second, which the system's clock spends in the 59th.
  return ((sinceMidnight * 60 + minutes) * 60 + Math.min(seconds, 59)) * 1000 + milliseconds(fraction);
}

/** The offset from UTC in milliseconds; null for local time. */
function parseZone(text: string, { needsZone }: TimeOptions): number | null {
  if (text === "" && needsZone) throw new Error("it has no time zone: give one, as in 2026-01-31T03:12:00Z");
  if (text === "") return null;
  const [, sign, hours, minutes = 0] = OFFSET.exec(text) ?? [];
  if (Number(hours) <= 14) return Number(`${sign}1`) * (Number(hours) * 60 + Number(minutes)) * 60_000;
  const known = ZONES.get(text);
  if (known !== undefined) return known * 3_600_000;
  if (!/^[a-z]{2,5}$/.test(text)) throw new Error(EXAMPLES);
  throw new Error(`the time zone ${text.toUpperCase()} is ambiguous or unknown: write its offset, such as -05:00`);
}

function parseDay(given: string): Day {
  const text = given.replace(WEEKDAY, "").replace(/(?<=\d)(?:st|nd|rd|th)\b/, "");
  const words = text.split(/[ ,/.-]+/).filter(Boolean);
  if (words.length === 0 && text === given) return [null, null, null];
  const named = words.find((word) => /^[a-z]{3,}$/.test(word));
  const numbers = words.filter((word) => word !== named);
  if (!numbers.every((word) => /^(\d\d?|\d{4})$/.test(word))) throw new Error(EXAMPLES);
  const years = numbers.filter((word) => word.length === 4).map(Number);
  const [first, second, third] = numbers.filter((word) => word.length < 4).map(Number);
  const [year = null] = years;
  if ((named === undefined ? third : second) !== undefined && year === null) {
    throw new Error(`which number of ${given.trim()} is the year? Write it with four digits`);
  }
  if (first === undefined || third !== undefined || years.length > 1) throw new Error(EXAMPLES);

  if (named !== undefined) {
    const month = MONTHS.findIndex((name) => name.startsWith(named)) + 1;
    if (month === 0 || second !== undefined) throw new Error(EXAMPLES);
    return [year, month, first];
  }
  if (second === undefined) throw new Error(EXAMPLES);
  if (words[0]?.length === 4 || second > 12 || first === second) return [year, first, second];
  if (first > 12) return [year, second, first];
  throw new Error(`${given.trim()} could have the day or the month first: write it as YEAR-MONTH-DAY`);
}

function moment([year, month, day]: Day, timeMs: number, offsetMs: number | null, now: Date): Date {
  // A "wall time" is what a clock in that zone shows, written as if it were UTC.
  const wallNowMs = offsetMs === null ? wallMs(now) : now.getTime() + offsetMs;
  const thisYear = new Date(wallNowMs).getUTCFullYear();
  let wall: number | undefined;
  if (month === null || day === null) wall = wallNowMs - ((wallNowMs - timeMs) % 86_400_000);
  else {
    // The 29th of February can be four years back. A day's grace is for a log in a zone ahead of ours.
    const years = year === null ? [0, 1, 2, 3, 4].map((back) => thisYear - back) : [year];
    wall = years
      .map((each) => new Date(Date.UTC(each, month - 1, day) + timeMs))
      .find((date) => date.getUTCMonth() === month - 1 && (year !== null || date.getTime() <= wallNowMs + 86_400_000))
      ?.getTime();
  }
  if (wall === undefined) throw new Error(`there is no such date. ${EXAMPLES}`);
  return offsetMs === null ? localMoment(wall) : new Date(wall - offsetMs);
}

function wallMs(date: Date): number {
  return date.getTime() - date.getTimezoneOffset() * 60_000;
}

/** When the clocks change for the summer, one hour of local time is skipped, and later one comes twice. */
function localMoment(wall: number): Date {
  const offsets = new Set([-1, 1].map((days) => new Date(wall + days * 86_400_000).getTimezoneOffset() * 60_000));
  const [only, other] = [...offsets].map((offset) => new Date(wall + offset)).filter((date) => wallMs(date) === wall);
  const text = new Date(wall).toISOString().slice(0, 16).replace("T", " ");
  if (only === undefined) throw new Error(`the clocks skipped ${text} here: give the log's offset, such as +01:00`);
  if (other === undefined) return only;
  throw new Error(
    `${text} came twice here, as the clocks went back: give ${only.toISOString()} or ${other.toISOString()}`,
  );
}
