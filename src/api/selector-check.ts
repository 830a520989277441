import type { FastifyInstance } from "fastify";
import { z } from "zod";
import { errorSchema } from "../http/errors.ts";
import { whyNoMatch } from "../model/no-match.ts";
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
    { schema },
    async ({ query, view }): Promise<z.infer<typeof answerSchema>> => {
      const matches = view.records(view.select(query)).length;
      return { matches, hint: matches > 0 ? null : whyNoMatch(query, () => view.scan()) };
    },
  );
}
