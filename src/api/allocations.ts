import type { FastifyInstance } from "fastify";
import { z } from "zod";
import { errorSchema, HttpError } from "../http/errors.ts";
import { blockingParameters, INDEX_HEADER } from "../http/parking.ts";
import { allocationSchema } from "../model/record.ts";
import { selectorSchema } from "../model/selector.ts";
import { envelope } from "./answers.ts";
import type { ApiContext } from "./context.ts";
import { Cursor, currentIndex, isStale, selection } from "./cursor.ts";
import { recordsAt } from "./history.ts";

/** A clock that is this far ahead of ours still means "now". */
const CLOCK_SKEW_MS = 5_000;

const querystring = selectorSchema.extend({
  ...blockingParameters,
  at: z
    .string("must be given once")
    // A `+` that was not escaped arrives as a space.
    .transform((text) => text.toUpperCase().replace(/ (?=\d\d:\d\d$)/, "+"))
    .pipe(
      z.iso.datetime({ offset: true, error: "must be an RFC 3339 time with an offset, such as 2026-01-31T03:12:00Z" }),
    )
    .transform(Date.parse)
    .refine((timeMs) => timeMs <= Date.now() + CLOCK_SKEW_MS, "is in the future")
    .describe("The records as they were known at this time (RFC 3339, with an offset)")
    .optional(),
});

const schema = {
  summary: "The selected records; with `index`, once one of them has changed",
  querystring,
  response: {
    200: z.object({ index: z.number(), stale: z.boolean(), allocations: z.array(allocationSchema) }),
    default: errorSchema,
  },
};

export function allocationsRoute(app: FastifyInstance, context: ApiContext): void {
  const { feed, answers } = context;
  app.get<{ Querystring: z.infer<typeof querystring> }>("/v1/allocations", { schema }, async (request, reply) => {
    const { index: after, wait, at, ...query } = request.query;
    const selected = selection(query);
    if (after !== undefined && at !== undefined)
      throw new HttpError(400, "bad_parameter", "give index or at, not both");
    if (after !== undefined) await new Cursor(context, selected, after, reply.raw).next(wait);

    const { index, stale, allocations } =
      at === undefined
        ? { index: currentIndex(feed), stale: isStale(feed, selected), allocations: feed.select(selected) }
        : await recordsAt(feed, selected, at);
    reply.header(INDEX_HEADER, index);
    return answers.send(reply, {
      key: selected.key,
      around: envelope(index, stale, "allocations"),
      items: allocations,
    });
  });
}
