import { InvalidArgumentError } from "commander";
import { z } from "zod";
import { parseDurationMs } from "../../model/duration.ts";
import { durationMs } from "../flags.ts";

/** Reads `03:12` (the last such time), a date and time, or how long ago. With no offset, the time is local. */
export function parseTime(text: string, now = new Date()): Date {
  const agoMs = parseDurationMs(text.replace(/ ago$/, ""));
  if (agoMs !== null) return new Date(Math.max(0, now.getTime() - agoMs));

  const [, hours, minutes, seconds = "0"] = /^([01]?\d|2[0-3]):([0-5]\d)(?::([0-5]\d))?$/.exec(text) ?? [];
  if (hours !== undefined) {
    const on = (day: number): Date =>
      new Date(now.getFullYear(), now.getMonth(), day, Number(hours), Number(minutes), Number(seconds));
    return on(now.getDate()) > now ? on(now.getDate() - 1) : on(now.getDate());
  }

  // Date alone would take the 30th of February, and much that is no time at all.
  const full = text
    .toUpperCase()
    .replace(" ", "T")
    .replace(/(T\d\d:\d\d)(?!:)/, "$1:00");
  if (z.iso.datetime({ offset: true, local: true }).safeParse(full).success) return new Date(full);
  throw new InvalidArgumentError(
    "Give a time such as 03:12, '2026-01-31 03:12' or 2026-01-31T03:12:00Z, or 10m for ago.",
  );
}

/** A duration that a timer can hold, and that is no busy loop. */
export function timerMs(text: string): number {
  const ms = durationMs(text);
  if (ms < 100 || ms > 86_400_000) throw new InvalidArgumentError("Give a duration from 100ms to 24h.");
  return ms;
}
