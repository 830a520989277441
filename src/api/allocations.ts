import type { FastifyInstance } from "fastify";
import { z } from "zod";
import { errorSchema, HttpError } from "../http/errors.ts";
import { blockingParameters, staleParameter } from "../http/parking.ts";
import { packedWeight, unpackRecord } from "../model/packed-record.ts";
import { allocationSchema } from "../model/record.ts";
import { selectorWith } from "../model/selector.ts";
import { hasBegun, IN_THE_FUTURE, readPeriod } from "./request/period.ts";
import { envelope } from "./request/sender.ts";

const querystring = selectorWith({
  ...blockingParameters,
  stale: staleParameter,
  at: z
    .string("must be given once")
    // A `+` that was not escaped arrives as a space.
    .transform((text) => text.toUpperCase().replace(/ (?=\d\d:\d\d$)/, "+"))
    .pipe(
      z.iso.datetime({ offset: true, error: "must be an RFC 3339 time with an offset, such as 2026-01-31T03:12:00Z" }),
    )
    .transform(readPeriod)
    .refine(hasBegun, IN_THE_FUTURE)
    .describe("The records known at this time (RFC 3339, with an offset). Without a fraction, during that second")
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

export function allocationsRoute(app: FastifyInstance): void {
  app.get<{ Querystring: z.infer<typeof querystring> }>("/v1/allocations", { schema }, async (request) => {
    const { query, view, sender } = request;
    const { index: after, wait, stale: sawStale, at, ...selector } = query;
    const selected = view.select(selector);
    if (after !== undefined && at !== undefined)
      throw new HttpError(400, "bad_parameter", "give index or at, not both");
    if (after !== undefined) await view.follow(selected, after, sawStale).next(wait);

    const { index, stale, allocations } =
      at === undefined ? await view.snapshot(selected) : await view.recordsAt(selected, at);
    // Two periods can end at one index and have had different records.
    const key = at === undefined ? selected.key : `${selected.key} ${at.from.getTime()}`;
    return sender.list({
      key,
      index,
      around: envelope(index, stale, "allocations"),
      items: allocations,
      weightOf: packedWeight,
      expand: (packed) => [unpackRecord(packed)],
    });
  });
}
