import type { FastifyInstance, FastifyRequest } from "fastify";
import { z } from "zod";
import { routesOf } from "../../controller/lifelines.ts";
import { errorSchema } from "../../http/errors.ts";
import { type Preview, previewSchema } from "../../policy/answers.ts";
import { INTERIM_PREFIX, type Plan, type Planned, planSchema, previewOf, type Step } from "../../policy/plan.ts";
import { isNamespaceName, policyKey } from "../../policy/policy.ts";
import type { PolicyContext } from "./context.ts";
import { nameParameter } from "./parameters.ts";
import { Planning } from "./planning.ts";
import { surveyJobs } from "./surveys.ts";

/** Some twenty thousand usual policies. */
const MAX_PLAN_BYTES = 8 * 2 ** 20;

const previewBody = z.strictObject({
  namespace: nameParameter.refine(isNamespaceName, "may have only letters, digits, - and _"),
  name: nameParameter,
  text: z.string("must be the policy's text, or null").nullable().describe("The policy; null to try deleting it"),
});

const planBody = z.strictObject({
  policies: z.array(previewBody).refine((all) => new Set(all.map(policyKey)).size === all.length, "names one twice"),
  owners: z.array(nameParameter).default([]).describe("Of the directories that they come from"),
  prune: z.boolean().default(false).describe("Also delete every other policy that has one of those owners"),
});

type PlanBody = z.infer<typeof planBody>;

const preview = {
  summary: "Check a policy, and tell what it would select and who would gain and lose. Changes nothing",
  body: previewBody,
  response: { 200: previewSchema, default: errorSchema },
};

const plan = {
  summary: "The same for several policies together, and a safe order in which to write them. Changes nothing",
  body: planBody,
  response: { 200: planSchema, default: errorSchema },
};

export function previewRoutes(app: FastifyInstance, context: PolicyContext): void {
  app.post<{ Body: Step }>(
    "/v1/policies/preview",
    { schema: preview, config: { costly: true } },
    async (request): Promise<Preview> => {
      const answer = await planFor({ policies: [request.body], owners: [], prune: false }, request, context);
      return previewOf(answer.policies[0] as Planned, answer);
    },
  );

  app.post<{ Body: PlanBody }>("/v1/policies/plan", { schema: plan, bodyLimit: MAX_PLAN_BYTES }, (request) => {
    const { work, body } = request;
    const release = work.share.plans.take();
    return work.costly("plans", () => planFor(body, request, context)).finally(release);
  });
}

async function planFor(body: PlanBody, { view, work }: FastifyRequest, context: PolicyContext): Promise<Plan> {
  const { policies, owners, prune } = body;
  const namespaces = new Set(policies.map(({ namespace }) => namespace));
  for (const namespace of namespaces) view.requireNamespace(namespace);
  const { footing } = context;
  const ground = footing && { footing, routes: await routesOf(footing) };
  const surveyed = await surveyJobs(context, view, work);

  const given = new Set(policies.map(policyKey));
  const pruned: Step[] = [];
  const notPruned: Plan["notPruned"] = [];
  const isSingle = policies.length === 1 && owners.length === 0;
  for (const [key, { namespace, name, written }] of isSingle ? [] : surveyed.controller.rows) {
    if (given.has(key) || !view.seesNamespace(namespace)) continue;
    const owner = written?.owner ?? null;
    const isOurs = owner !== null && owners.includes(owner);
    // A change that was broken off has left it behind.
    const isLeftOver = name.startsWith(INTERIM_PREFIX) && (isOurs || (owner === null && namespaces.has(namespace)));
    if (isLeftOver || (prune && isOurs)) pruned.push({ namespace, name, text: null });
    else if (prune && owner !== null && namespaces.has(namespace)) notPruned.push({ namespace, name, owner });
  }
  return { ...(await surveyed.slices.finish(new Planning(surveyed, ground).of([...policies, ...pruned]))), notPruned };
}
