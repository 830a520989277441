import type { FastifyInstance } from "fastify";
import { z } from "zod";
import { changesFrom } from "../../controller/preview.ts";
import { Survey } from "../../controller/survey.ts";
import { errorSchema } from "../../http/errors.ts";
import { type Change, type Preview, previewSchema } from "../../policy/answers.ts";
import { NamespaceUsage } from "../../policy/limits.ts";
import { parsePolicy } from "../../policy/parse.ts";
import { isNamespaceName, type Mistake, policyKey } from "../../policy/policy.ts";
import { known, type PolicyContext, slicesOn } from "./context.ts";
import { nameParameter } from "./parameters.ts";

/** More than anyone reads. */
const MAX_CHANGES = 2_000;

const body = z.strictObject({
  namespace: nameParameter.refine(isNamespaceName, "may have only letters, digits, - and _"),
  name: nameParameter,
  text: z.string("must be the policy's text, or null").nullable().describe("The policy; null to try deleting it"),
});

const schema = {
  summary: "Check a policy, and tell what it would select and who would gain and lose. Changes nothing",
  body,
  response: { 200: previewSchema, default: errorSchema },
};

export function previewRoute(app: FastifyInstance, { policies }: PolicyContext): void {
  app.post<{ Body: z.infer<typeof body> }>(
    "/v1/policies/preview",
    { schema, config: { costly: true } },
    async ({ view, work, body: { namespace, name, text } }): Promise<Preview> => {
      view.requireNamespace(namespace);
      const controller = await known(policies);
      const slices = slicesOn(controller, work);
      const survey = new Survey(controller.index, (each) => view.seesNamespace(each));
      const refuse = (mistakes: Mistake[]): Preview => ({ ...survey.reach(null), mode: null, mistakes, changes: [] });
      const { policy: next = null, mistakes = [] } =
        text === null
          ? {}
          : parsePolicy(text, {
              namespace,
              name,
              publishes: (key) => controller.publishes(key),
              operatorNamespace: controller.operatorNamespace,
            });
      if (mistakes.length > 0) return refuse(mistakes);

      const usage = new NamespaceUsage();
      await slices.each(controller.rows, ([key, row]) => row.namespace === namespace && usage.set(key, row.policy));
      const excess = next && usage.excess(next);
      if (excess !== null) return refuse([excess]);

      const old = controller.rows.get(policyKey({ namespace, name }))?.policy ?? null;
      const [before, after] = [survey.resolve(old), survey.resolve(next)];
      for (const version of [before, after]) await slices.finish(survey.prepare(version));
      const unknownLabels = after === null ? [] : survey.unknownLabels(after);
      if (unknownLabels.length > 0) return refuse(unknownLabels);

      const reach = survey.reach(after);
      const changes = new Map<string, Change>();
      for (const change of changesFrom(old, next, survey)) {
        if (change !== null && changes.set(JSON.stringify(change), change).size > MAX_CHANGES) {
          reach.warnings.push({ line: null, message: `only the first ${MAX_CHANGES} changes are listed` });
          break;
        }
        if (slices.due) await slices.rest();
      }
      return {
        ...reach,
        // The nodes of the old version have rules to take away.
        nodes: [...new Set([...reach.nodes, ...survey.reach(before).nodes])],
        mode: next?.mode ?? null,
        mistakes,
        changes: [...changes.values()].slice(0, MAX_CHANGES),
      };
    },
  );
}
