import { z } from "zod";
import { loggedPeriod, type Period } from "../../input/logged-time.ts";
import { describeError } from "../../util/errors.ts";

// A time in a query.

/** A clock that is this far ahead of ours still means "now". */
const CLOCK_SKEW_MS = 5_000;

export const IN_THE_FUTURE = "is in the future: check its time zone";

export function hasBegun({ from }: Period): boolean {
  return from.getTime() <= Date.now() + CLOCK_SKEW_MS;
}

export function readPeriod(text: string, context: z.RefinementCtx): Period {
  try {
    // A `+` that was not escaped arrives as a space.
    return loggedPeriod(text.replace(/(?<=T[\d:.]+) (?=\d\d:\d\d$)/i, "+"), new Date(), { needsZone: true });
  } catch (error) {
    context.addIssue(`is not a time: ${describeError(error)}`);
    return z.NEVER;
  }
}
