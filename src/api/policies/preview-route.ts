import type { FastifyInstance } from "fastify";
import { z } from "zod";
import type { Controller } from "../../controller/controller.ts";
import { Lifelines, routesOf } from "../../controller/lifelines.ts";
import { Overrides } from "../../controller/overrides.ts";
import { changesFrom } from "../../controller/preview.ts";
import { Survey } from "../../controller/survey.ts";
import { errorSchema } from "../../http/errors.ts";
import { type Change, type Preview, previewSchema } from "../../policy/answers.ts";
import { NamespaceUsage } from "../../policy/limits.ts";
import { parsePolicy } from "../../policy/parse.ts";
import { isNamespaceName, type Mistake, policyKey } from "../../policy/policy.ts";
import type { Mode } from "../../protocol/chain.ts";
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

export function previewRoute(app: FastifyInstance, { policies, footing }: PolicyContext): void {
  app.post<{ Body: z.infer<typeof body> }>(
    "/v1/policies/preview",
    { schema, config: { costly: true } },
    async ({ view, work, body: { namespace, name, text } }): Promise<Preview> => {
      view.requireNamespace(namespace);
      const routes = footing === undefined ? [] : await routesOf(footing);
      const controller = await known(policies);
      const slices = slicesOn(controller, work);
      const survey = new Survey(controller.index, (each) => view.seesNamespace(each));
      const namespaceKnown =
        controller.index.policies.namespaces.has(namespace) || survey.find({ namespace: [namespace] }).length > 0;
      const empty = { ...survey.reach(null), mode: null, changes: [], namespaceKnown };
      const refuse = (mistakes: Mistake[]): Preview => ({ ...empty, mistakes });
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

      const key = policyKey({ namespace, name });
      const old = controller.rows.get(key)?.policy ?? null;
      const [before, after] = [survey.resolve(old), survey.resolve(next)];
      for (const version of [before, after]) await slices.finish(survey.prepare(version));
      const unknownLabels = after === null ? [] : survey.unknownLabels(after);
      if (unknownLabels.length > 0) return refuse(unknownLabels);

      const reach = survey.reach(after);
      if (footing !== undefined) {
        const lifelines = new Lifelines(controller.index, key, ({ identity }) =>
          survey.policiesAfter(identity, old, next),
        );
        const cutIn = (mode: Mode): Promise<Mistake[]> => slices.finish(lifelines.cut(footing, routes, mode));
        const cuts = await cutIn("enforce");
        // A team's policy governs only that team's own jobs, so it is the team's to decide.
        if (cuts.length > 0 && (next?.tier ?? old?.tier)) return refuse(advised(cuts, "", controller));
        reach.warnings.push(...cuts);
        if (next?.mode === "audit" && cuts.length === 0) {
          reach.warnings.push(...advised(await cutIn("audit"), "once it is enforced, ", controller));
        }
      }
      reach.warnings.push(...(await slices.finish(new Overrides(survey, controller.rows).of(after, { opened: true }))));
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
        namespaceKnown,
        changes: [...changes.values()].slice(0, MAX_CHANGES),
      };
    },
  );
}

function advised(cuts: Mistake[], when: string, { operatorNamespace }: Controller): Mistake[] {
  const fix = `Allow that first, leave the job out with \`except\`, or run it in the namespace ${operatorNamespace}`;
  return cuts.map(({ line, message }) => ({ line, message: `${when}${message}. ${fix}` }));
}
