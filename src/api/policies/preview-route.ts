import type { FastifyInstance } from "fastify";
import { z } from "zod";
import { errorSchema } from "../../http/errors.ts";
import { type Change, type Preview, previewSchema } from "../../policy/answers.ts";
import { parsePolicy } from "../../policy/parse.ts";
import { policyKey, selectorsOf } from "../../policy/policy.ts";
import { Survey } from "../../policy/survey.ts";
import { nameParameter } from "./parameters.ts";
import { known, type PolicyContext } from "./state.ts";

/** More than anyone reads. */
const MAX_CHANGES = 2_000;

const body = z.strictObject({
  namespace: nameParameter,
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
      const state = known(policies);
      const survey = new Survey(state.cluster, (record) => view.sees(record));
      const parsed =
        text === null ? null : parsePolicy(text, { namespace, name, publishes: (key) => state.publishes(key) });
      const next = parsed?.policy ?? null;
      for (const selector of next === null ? [] : selectorsOf(next)) {
        await work.turn();
        survey.prepare(selector);
      }
      const mistakes = next === null ? (parsed?.mistakes ?? []) : survey.unknownLabels(next);
      if (mistakes.length > 0) return { ...survey.reach(null), mode: null, mistakes, changes: [] };

      const old = state.rows.get(policyKey({ namespace, name }))?.policy ?? null;
      const reach = survey.reach(next);
      const changes = new Map<string, Change>();
      for (const subject of survey.subjects([old, next])) {
        for (const change of survey.changes(subject, name, next)) changes.set(JSON.stringify(change), change);
        if (changes.size > MAX_CHANGES) {
          reach.warnings.push({ line: null, message: `only the first ${MAX_CHANGES} changes are listed` });
          break;
        }
        await work.turn();
      }
      return {
        ...reach,
        // The nodes of the old version have rules to take away.
        nodes: [...new Set([...reach.nodes, ...survey.reach(old).nodes])],
        mode: next?.mode ?? null,
        mistakes,
        changes: [...changes.values()].slice(0, MAX_CHANGES),
      };
    },
  );
}
