import type { FastifyInstance } from "fastify";
import PQueue from "p-queue";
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
import type { Allocation } from "../model/record.ts";
import type { View } from "./view.ts";

const PAGE_RECORDS = 100;
const MAX_WORDS = 20;
/** A search visits every record. After this many, about a millisecond of work, it lets the feed run. */
const SLICE_RECORDS = 1_000;
/** Searches run one after another, so that many at once do not crowd out other readers. */
const MAX_WAITING = 100;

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
  const searches = new PQueue({ concurrency: 1 });
  app.get<{ Querystring: Query }>("/v1/search", { schema }, async ({ query, view }): Promise<SearchAnswer> => {
    const mistake = query.q.map(addressMistake).find((cause) => cause !== null);
    if (mistake !== undefined) throw new HttpError(400, "bad_parameter", mistake);
    if (query.after && query.before) throw new HttpError(400, "bad_parameter", "give after or before, not both");
    if (searches.size >= MAX_WAITING) {
      throw new HttpError(429, "too_many_queries", `${MAX_WAITING} searches are waiting already; try again`);
    }
    return searches.add(async () => ({
      index: view.index,
      stale: view.isStale(view.select({})),
      ...(await search(view, query)),
    }));
  });
}

/**
 * Finds a page in one pass, and holds no more than two pages meanwhile. Records may change between slices, so the
 * answer is at least as new as its index.
 */
async function search(view: View, { q, show, after, before }: Query): Promise<Omit<SearchAnswer, "index" | "stale">> {
  const { ranges, matches } = compileSearch(q);
  const start = after ?? before;
  const compare = before === undefined ? comparePositions : (a: Position, b: Position) => comparePositions(b, a);
  const counts = { all: 0, conflicts: 0, unknown: 0 };
  let nearest: Allocation[] = [];
  let furthest: Allocation | undefined;
  let passed = 0;
  let visited = 0;

  for (const record of view.scan()) {
    if (visited++ % SLICE_RECORDS === 0) {
      await view.turn();
      // The page gives up its search at each keystroke. Part of a search must not pass for the whole.
      if (view.over) throw new HttpError(503, "unavailable", "the search was cut short; try again");
    }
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
