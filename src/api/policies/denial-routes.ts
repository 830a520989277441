import type { FastifyInstance } from "fastify";
import { z } from "zod";
import { DenyingRules } from "../../controller/denials/denying-rules.ts";
import { workloadOf } from "../../controller/denials/naming.ts";
import { governedJob } from "../../controller/denials/stored.ts";
import type { Identity } from "../../controller/member.ts";
import { portsOf, Survey } from "../../controller/survey.ts";
import { errorSchema, HttpError } from "../../http/errors.ts";
import {
  type DenialList,
  denialListSchema,
  groupName,
  type Named,
  type NamedDenial,
  type Suggestion,
  suggestionSchema,
} from "../../policy/answers.ts";
import { peerOf, subjectOf } from "../../policy/denials.ts";
import { policyKey } from "../../policy/policy.ts";
import { suggest } from "../../policy/suggest.ts";
import type { ChainRule } from "../../protocol/chain.ts";
import { enabled, known, type PolicyContext, slicesOn } from "./context.ts";
import { findDenials, isIn, MAX_LIMIT } from "./denial-search.ts";
import { nameParameter } from "./parameters.ts";

const denialsQuery = z.strictObject({
  namespace: nameParameter.describe("Only those with an end in this namespace").optional(),
  job: nameParameter.describe("Only those with an end in this job").optional(),
  allocation: nameParameter.describe("Only those with an end whose ID starts so").optional(),
  id: nameParameter.describe("Only the one with this ID").optional(),
  since: z.iso
    .datetime("must be a time such as an answer's `now`")
    .describe("Only those that have been reported since then")
    .optional(),
  limit: z.coerce
    .number("must be a number")
    .int("must be a whole number")
    .min(1, "must be above 0")
    .max(MAX_LIMIT, `must be at most ${MAX_LIMIT}`)
    .describe("How many of the latest to give")
    .default(1_000),
});

const suggestionQuery = z.strictObject({ namespace: nameParameter.default("default"), job: nameParameter });

const denials = {
  summary: "What policies have dropped, or would drop under audit, with both ends named",
  querystring: denialsQuery,
  response: { 200: denialListSchema, default: errorSchema },
};

const suggestion = {
  summary: "A policy for one job, drafted from what its policies were seen to deny",
  querystring: suggestionQuery,
  response: { 200: suggestionSchema, default: errorSchema },
};

export function denialRoutes(app: FastifyInstance, { policies }: PolicyContext): void {
  app.get<{ Querystring: z.infer<typeof denialsQuery> }>(
    "/v1/policies/denials",
    { schema: denials, config: { costly: true } },
    async ({ view, work, query }): Promise<DenialList> => {
      if (query.namespace !== undefined) view.requireNamespace(query.namespace);
      const { id, since, limit, namespace, job, allocation } = query;
      const governed = new Set<string>();
      const wanted = (denial: NamedDenial): boolean => {
        if ((id ?? denial.id) !== denial.id || !(isIn(denial.from, query) || isIn(denial.to, query))) return false;
        governed.add(JSON.stringify(governedJob(denial)));
        return true;
      };
      const sinceMs = since === undefined ? undefined : Date.parse(since);
      const found = await findDenials(enabled(policies), { view, work }, { wanted, limit, sinceMs });
      // A job that has lost denials matters if it was asked for, or has denied one that was.
      const cut = found.cut.filter(
        (each) =>
          governed.has(JSON.stringify({ namespace: each.namespace, job: each.job })) ||
          ((id ?? allocation) === undefined &&
            each.namespace === (namespace ?? each.namespace) &&
            each.job === (job ?? each.job)),
      );
      return { ...found, cut };
    },
  );

  app.get<{ Querystring: z.infer<typeof suggestionQuery> }>(
    "/v1/policies/suggestion",
    { schema: suggestion, config: { costly: true } },
    async ({ view, work, query: { namespace, job } }): Promise<Suggestion> => {
      view.requireNamespace(namespace);
      const controller = await known(policies);
      const wanted = (denial: NamedDenial): boolean => isIn(subjectOf(denial), { namespace, job });
      const { denials, more, cut } = await findDenials(controller, { view, work }, { wanted, limit: MAX_LIMIT });
      const { index } = await known(policies);
      const identitiesOf = (namespace: string, job: string): Identity[] =>
        index.classifier
          .selected({ namespace: [namespace], job: [job] })
          .filter((each) => each.namespace === namespace);
      const identities = identitiesOf(namespace, job);
      // A weekly job is drafted between its runs, so its groups are known only from its denials.
      const groups = new Map(identities.map(({ group, policies }) => [group, policies]));
      for (const denial of identities.length > 0 ? [] : denials) {
        const subject = subjectOf(denial).allocation as Named;
        if (!groups.has(subject.group)) groups.set(subject.group, index.policies.governing(workloadOf(subject)));
      }
      if (groups.size === 0) throw new HttpError(404, "not_found", `no job ${job} runs in the namespace ${namespace}`);
      const denying = new DenyingRules(index);
      const adminRules = new Map<NamedDenial, Pick<ChainRule, "policy" | "line">>();
      const severalGroups = new Map<string, boolean>();
      await slicesOn(controller, work).each(denials, (denial) => {
        const governing = groups.get(subjectOf(denial).allocation?.group ?? "");
        const rules = (["enforce", "audit"] as const).map((mode) => governing && denying.find(denial, governing, mode));
        // A team has only the address of another team's allocation, so the rule that denied it then must do.
        const isUnseen = !view.seesAll && (denial.from.allocation === null || denial.to.allocation === null);
        const admin = [...rules, isUnseen ? denial.rule : null].find(
          (rule) => typeof rule === "object" && rule?.tier === "admin",
        );
        if (typeof admin === "object" && admin !== null) adminRules.set(denial, admin);
        const peer = peerOf(denial).allocation;
        if (peer === null || severalGroups.has(groupName(peer))) return;
        const others = identitiesOf(peer.namespace, peer.parentJob ?? peer.job);
        severalGroups.set(
          groupName(peer),
          others.some(({ group }) => group !== peer.group),
        );
      });
      const draft = suggest({
        namespace,
        job,
        groups: identities.length > 0 ? identities.map((identity) => identity.policies) : [...groups.values()],
        labels:
          identities.length > 0
            ? new Set(identities.flatMap(portsOf).flatMap((ports) => ports.map(({ label }) => label)))
            : null,
        asWritten: (policy) => controller.rows.get(policyKey(policy))?.policy ?? policy,
        outsiders: new Survey(index, () => true).outsiders,
        denials,
        isCut: more > 0 || cut.some((each) => each.namespace === namespace && each.job === job),
        hasOtherGroups: (peer) => severalGroups.get(groupName(peer)) ?? false,
        adminRuleAgainst: (denial) => adminRules.get(denial) ?? null,
      });
      if (draft !== null) return draft;
      const fix =
        "apply one with `ingress: []` and `mode: audit`, which drops nothing, and let the job work for a while";
      throw new HttpError(404, "not_recorded", `no policy closes ${job}, so its traffic is not recorded: ${fix}`);
    },
  );
}
