import { z } from "zod";
import type { TimedGap } from "../../history/gaps.ts";
import { gapReasonSchema } from "../../model/holding.ts";
import { parseJson } from "../../model/stored.ts";

// The feed's recent gaps are the field `outages` of its meta: a list of `[from, to, reason]`.

/** Earlier releases stored no reason. */
const gapsShape = z.array(z.tuple([z.number(), z.number().nullable()], gapReasonSchema.catch("stale")));

export function encodeGaps(gaps: readonly TimedGap[]): string {
  return JSON.stringify(gaps.map(({ fromMs, toMs, reason }) => [fromMs, toMs, reason]));
}

export function parseGaps(json: string): TimedGap[] | null {
  const gaps = gapsShape.safeParse(parseJson(json)).data;
  return gaps?.map(([fromMs, toMs, reason = "stale"]) => ({ fromMs, toMs, reason })) ?? null;
}
