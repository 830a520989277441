import type { FastifyInstance } from "fastify";
import { z } from "zod";
import { errorSchema, HttpError } from "../http/errors.ts";
import { addressMistake } from "../input/logged-address.ts";
import {
  type CompiledSearch,
  comparePositions,
  compileSearch,
  FILTERS,
  filterSchema,
  type Position,
  positionSchema,
  readTyped,
  type SearchAnswer,
  searchAnswerSchema,
  type Typed,
} from "../input/search.ts";
import type { Slices } from "../loop/slices.ts";
import { hostIpOf, hostPortKey } from "../model/reach.ts";
import type { Allocation } from "../model/record.ts";
import type { View } from "./request/view.ts";

const PAGE_RECORDS = 100;
const MAX_WORDS = 20;
/** Room for a long line of a log. */
const MAX_LENGTH = 4_000;
const MAX_ADDRESSES = 100;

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
    .max(MAX_LENGTH, `is longer than ${MAX_LENGTH} characters`)
    .describe("Addresses, CIDRs, parts of names, statuses, the start of an ID, or a line of a log")
    .default(""),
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
    if (query.after && query.before) throw badParameter("give after or before, not both");
    const typed = readTyped(query.q);
    const ranges = [...new Set(typed.mentions.map(({ range }) => range))];
    if (ranges.length > MAX_ADDRESSES) throw badParameter(`q has more than ${MAX_ADDRESSES} addresses`);
    if (ranges.length === 0) requireSensible(typed.texts);
    const head = { index: view.index, stale: view.isStale(view.select({})), ranges };
    const slices = work.slices();
    const taken = await takenPorts(typed, view, slices);
    const find = (texts: string[]): ReturnType<typeof search> =>
      search(view, slices, compileSearch({ ...typed, texts }, taken), query);

    // Words beside an address narrow the search, unless they are the rest of a log's line, which nothing matches.
    const narrowed = typed.texts.length <= MAX_WORDS ? await find(typed.texts) : null;
    const canWiden = ranges.length > 0 && typed.texts.length > 0;
    if (narrowed !== null && (narrowed.counts.all > 0 || !canWiden))
      return { ...head, wordsIgnored: false, ...narrowed };
    return { ...head, wordsIgnored: true, ...(await find([])) };
  });
}

function badParameter(message: string): HttpError {
  return new HttpError(400, "bad_parameter", message);
}

function requireSensible(words: string[]): void {
  const mistake = words.map(addressMistake).find((cause) => cause !== null);
  if (mistake !== undefined) throw badParameter(mistake);
  if (words.length > MAX_WORDS) throw badParameter(`q has more than ${MAX_WORDS} words, and no address`);
}

/** Of the addresses that were typed with a port, those that are a port of some allocation on its node. */
async function takenPorts({ mentions }: Typed, view: View, slices: Slices): Promise<Set<string>> {
  const typed = new Set(mentions.flatMap(({ range, port }) => (port === null ? [] : hostPortKey(range, port))));
  const taken = new Set<string>();
  if (typed.size === 0) return taken;
  await slices.each(view.scan(), (record) => {
    for (const port of record.ports) {
      const key = hostPortKey(hostIpOf(record, port) ?? "", port.hostPort);
      if (typed.has(key)) taken.add(key);
    }
  });
  return taken;
}

/**
 * Finds a page in one pass, and holds no more than two pages meanwhile. Records may change between slices, so the
 * answer is at least as new as its index.
 */
async function search(
  view: View,
  slices: Slices,
  { matches, hostPorts }: CompiledSearch,
  { show, after, before }: Query,
): Promise<Omit<SearchAnswer, "index" | "stale" | "ranges" | "wordsIgnored">> {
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
  return { hostPorts: allocations.flatMap(hostPorts), counts, offset, previous, next, allocations };
}

function encode(record: Allocation | undefined): string | null {
  return record ? Buffer.from(JSON.stringify(positionSchema.parse(record))).toString("base64url") : null;
}
