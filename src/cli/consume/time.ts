import { InvalidArgumentError } from "commander";
import { loggedPeriod, type Period, type TimeOptions } from "../../input/logged-time.ts";
import { describeError } from "../../util/errors.ts";
import { durationMs } from "../flags.ts";

/** Reads a flag's time: as a log writes it, or how long ago. With no offset, the time is local. */
export function parseTime(text: string, now = new Date(), options: TimeOptions = {}): Period {
  try {
    return loggedPeriod(text, now, options);
  } catch (error) {
    throw new InvalidArgumentError(describeError(error).replace(/^[a-z]/, (letter) => letter.toUpperCase()));
  }
}

/** A duration that a timer can hold, and that is no busy loop. */
export function timerMs(text: string): number {
  const ms = durationMs(text);
  if (ms < 100 || ms > 86_400_000) throw new InvalidArgumentError("Give a duration from 100ms to 24h.");
  return ms;
}
