import type { FastifyInstance } from "fastify";
import { z } from "zod";
import { matrixOf } from "../../controller/matrix.ts";
import { errorSchema } from "../../http/errors.ts";
import { type Matrix, matrixSchema } from "../../policy/matrix.ts";
import type { PolicyContext } from "./context.ts";
import { nameParameter } from "./parameters.ts";
import { surveyJobs } from "./surveys.ts";

const querystring = z.strictObject({
  namespace: nameParameter.describe("Only the pairs with an end in this namespace").optional(),
  job: nameParameter.describe("Only the pairs with this job at one end").optional(),
});

const schema = {
  summary: "Which jobs may reach which, on which ports",
  querystring,
  response: { 200: matrixSchema, default: errorSchema },
};

export function matrixRoute(app: FastifyInstance, context: PolicyContext): void {
  app.get<{ Querystring: z.infer<typeof querystring> }>(
    "/v1/policies/matrix",
    { schema, config: { costly: true } },
    async ({ view, work, query: { namespace, job } }): Promise<Matrix> => {
      if (namespace !== undefined) view.requireNamespace(namespace);
      const { survey, slices, uncounted } = await surveyJobs(context, view, work);
      const { index } = view;
      const focus = survey.find({ namespace: [namespace ?? "*"], job: job === undefined ? undefined : [job] });
      const cells = await slices.finish(matrixOf(survey, focus));
      return { index, stale: view.freshness.stale, ...cells, warnings: uncounted };
    },
  );
}
