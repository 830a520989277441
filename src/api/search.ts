import type { FastifyInstance } from "fastify";
import { z } from "zod";
import { errorSchema, HttpError } from "../http/errors.ts";
import { addressMistake } from "../input/logged-address.ts";
import {
  comparePositions,
  compileSearch,
  FILTERS,
  filterSchema,
  type Position,
  positionSchema,
  type SearchAnswer,
  searchAnswerSchema,
} from "../input/search.ts";
import type { Slices } from "../loop/slices.ts";
import type { Allocation } from "../model/record.ts";
import type { View } from "./request/view.ts";

const PAGE_RECORDS = 100;
const MAX_WORDS = 20;

const position = z.string("must be given once").transform((text, context) => {
  try {
    return positionSchema.parse(JSON.parse(Buffer.from(text, "base64url").toString()));
  } catch {
    context.addIssue("must be `next` or `previous` of an earlier answer");
    return z.NEVER;
  }
});

const querystring = z.strictObject({
  q: z
    .string("must be given once")
    .transform((text) => text.split(/[\s,]+/).filter((word) => word !== ""))
    .refine((words) => words.length <= MAX_WORDS, `has more than ${MAX_WORDS} words`)
    .describe("Addresses, CIDRs, parts of names, statuses, or the start of an ID")
    .default([]),
  show: z.enum(filterSchema.options, `must be one of ${filterSchema.options.join(", ")}`).default("all"),
  after: position.describe("`next` of an earlier answer").optional(),
  before: position.describe("`previous` of an earlier answer").optional(),
});

type Query = z.infer<typeof querystring>;

const schema = {
  summary: "A page of the records that match some words. For people: what matches, and the answer, may change",
  querystring,
  response: { 200: searchAnswerSchema, default: errorSchema },
};

export function searchRoute(app: FastifyInstance): void {
  const options = { schema, config: { costly: true } };
  app.get<{ Querystring: Query }>("/v1/search", options, async ({ query, view, work }): Promise<SearchAnswer> => {
    const mistake = query.q.map(addressMistake).find((cause) => cause !== null);
    if (mistake !== undefined) throw new HttpError(400, "bad_parameter", mistake);
    if (query.after && query.before) throw new HttpError(400, "bad_parameter", "give after or before, not both");
    return { index: view.index, stale: view.isStale(view.select({})), ...(await search(view, work.slices(), query)) };
  });
}

/**
 * Finds a page in one pass, and holds no more than two pages meanwhile. Records may change between slices, so the
 * answer is at least as new as its index.
 */
async function search(
  view: View,
  slices: Slices,
  { q, show, after, before }: Query,
): Promise<Omit<SearchAnswer, "index" | "stale">> {
  const { ranges, matches } = compileSearch(q);
  const start = after ?? before;
  const compare = before === undefined ? comparePositions : (a: Position, b: Position) => comparePositions(b, a);
  const counts = { all: 0, conflicts: 0, unknown: 0 };
  let nearest: Allocation[] = [];
  let furthest: Allocation | undefined;
  let passed = 0;

  for (const record of view.scan()) {
    if (slices.due) await slices.rest();
    if (!matches(record)) continue;
    for (const filter of filterSchema.options) if (FILTERS[filter](record)) counts[filter]++;
    if (!FILTERS[show](record)) continue;
    if (start !== undefined && compare(record, start) <= 0) passed++;
    else if (furthest === undefined || compare(record, furthest) < 0) nearest.push(record);
    if (nearest.length === 2 * PAGE_RECORDS) {
      nearest = nearest.sort(compare).slice(0, PAGE_RECORDS);
      furthest = nearest.at(-1);
    }
  }

  const allocations = nearest.sort(compare).slice(0, PAGE_RECORDS).sort(comparePositions);
  const offset = before === undefined ? passed : counts[show] - passed - allocations.length;
  const previous = offset > 0 ? encode(allocations[0]) : null;
  const next = offset + allocations.length < counts[show] ? encode(allocations.at(-1)) : null;
  return { ranges, counts, offset, previous, next, allocations };
}

function encode(record: Allocation | undefined): string | null {
  return record ? Buffer.from(JSON.stringify(positionSchema.parse(record))).toString("base64url") : null;
}
