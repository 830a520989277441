import type { FastifyInstance } from "fastify";
import { z } from "zod";
import { errorSchema } from "../http/errors.ts";
import { MistakeSearch } from "../input/no-match.ts";
import { unpackEach } from "../model/packed-record.ts";
import { type SelectorQuery, selectorSchema } from "../model/selector.ts";

const answerSchema = z.object({
  matches: z.number().describe("How many records it selects"),
  hint: z.string().nullable().describe("With no match, the likely mistake. For people: its wording may change"),
});

const schema = {
  summary: "Try a selector, without fetching its records",
  querystring: selectorSchema,
  response: { 200: answerSchema, default: errorSchema },
};

export function selectorCheckRoute(app: FastifyInstance): void {
  app.get<{ Querystring: SelectorQuery }>(
    "/v1/selector",
    { schema, config: { costly: true } },
    async ({ query, view, work }): Promise<z.infer<typeof answerSchema>> => {
      const matches = (await view.snapshot(view.select(query))).allocations.length;
      if (matches > 0) return { matches, hint: null };
      const search = new MistakeSearch(query);
      const { allocations } = await view.snapshot(view.select({}));
      await work.slices().each(unpackEach(allocations), (record) => search.consider(record));
      return { matches, hint: search.hint };
    },
  );
}
