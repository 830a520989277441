import { z } from "zod";
import { type Cause, causeOf, type TimedGap } from "../../history/gaps.ts";
import { gapNodesSchema, gapReasonSchema } from "../../model/holding.ts";
import { parseJson } from "../../model/stored.ts";

// The feed's recent gaps are the field `outages` of its meta: a list of `[from, to, reason]`, with the
// nodes as a fourth where the gap has them.

/** Earlier releases stored no reason. */
const gapsShape = z.array(z.tuple([z.number(), z.number().nullable()], z.unknown()));

export function encodeGaps(gaps: readonly TimedGap[]): string {
  return JSON.stringify(
    gaps.map(({ fromMs, toMs, reason, nodes }) => [fromMs, toMs, reason, ...(nodes ? [nodes] : [])]),
  );
}

export function parseGaps(json: string): TimedGap[] | null {
  const gaps = gapsShape.safeParse(parseJson(json)).data;
  return gaps?.map(([fromMs, toMs, reason, nodes]) => ({ fromMs, toMs, ...parseCause(reason, nodes) })) ?? null;
}

/** What cannot be read counts as the widest cause. */
export function parseCause(reason: unknown, nodes: unknown): Cause {
  return causeOf({ reason: gapReasonSchema.catch("stale").parse(reason), nodes: gapNodesSchema.safeParse(nodes).data });
}
