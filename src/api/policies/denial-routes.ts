import type { FastifyInstance } from "fastify";
import { z } from "zod";
import type { Controller } from "../../controller/controller.ts";
import { latestFirst, readDenials } from "../../controller/denials.ts";
import { DenyingRules } from "../../controller/denying-rules.ts";
import { portsOf } from "../../controller/survey.ts";
import { errorSchema, HttpError } from "../../http/errors.ts";
import {
  type DenialList,
  denialListSchema,
  type Named,
  type NamedDenial,
  type Party,
  type Suggestion,
  suggestionSchema,
} from "../../policy/answers.ts";
import { policyKey } from "../../policy/policy.ts";
import { suggest } from "../../policy/suggest.ts";
import type { ChainRule } from "../../protocol/chain.ts";
import type { View } from "../request/view.ts";
import type { Work } from "../request/work.ts";
import { enabled, known, or503, type PolicyContext, slicesOn } from "./context.ts";
import { nameParameter } from "./parameters.ts";

const MAX_LIMIT = 10_000;

const denialsQuery = z.strictObject({
  namespace: nameParameter.describe("Only those with an end in this namespace").optional(),
  job: nameParameter.describe("Only those with an end in this job").optional(),
  allocation: nameParameter.describe("Only those with an end whose ID starts so").optional(),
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
      const wanted = ({ from, to }: NamedDenial): boolean => isIn(from.allocation, query) || isIn(to.allocation, query);
      return collect(enabled(policies), view, work, wanted, query.limit);
    },
  );

  app.get<{ Querystring: z.infer<typeof suggestionQuery> }>(
    "/v1/policies/suggestion",
    { schema: suggestion, config: { costly: true } },
    async ({ view, work, query: { namespace, job } }): Promise<Suggestion> => {
      view.requireNamespace(namespace);
      const controller = await known(policies);
      const identities = controller.index.classifier
        .selected({ namespace: [namespace], job: [job] })
        .filter((identity) => identity.namespace === namespace);
      if (identities.length === 0) {
        throw new HttpError(404, "not_found", `no job ${job} runs in the namespace ${namespace}`);
      }
      const wanted = (denial: NamedDenial): boolean => isIn(subjectOf(denial).allocation, { namespace, job });
      const { denials } = await collect(controller, view, work, wanted, MAX_LIMIT);
      const denying = new DenyingRules(controller.index);
      const adminRules = new Map<NamedDenial, Pick<ChainRule, "policy" | "line">>();
      await slicesOn(controller, work).each(denials, (denial) => {
        const subject = identities.find(({ group }) => group === subjectOf(denial).allocation?.group);
        const rules = (["enforce", "audit"] as const).map((mode) => subject && denying.find(denial, subject, mode));
        // A team has only the address of another team's allocation, so the rule that denied it then must do.
        const isUnseen = !view.seesAll && (denial.from.allocation === null || denial.to.allocation === null);
        const admin = [...rules, isUnseen ? denial.rule : null].find((rule) => rule?.tier === "admin");
        if (admin) adminRules.set(denial, admin);
      });
      const draft = suggest({
        namespace,
        job,
        groups: identities.map((identity) => identity.policies),
        labels: new Set(identities.flatMap(portsOf).flatMap((ports) => ports.map(({ label }) => label))),
        asWritten: (policy) => controller.rows.get(policyKey(policy))?.policy ?? policy,
        denials,
        adminRuleAgainst: (denial) => adminRules.get(denial) ?? null,
      });
      if (draft !== null) return draft;
      const fix =
        "apply one with `ingress: []` and `mode: audit`, which drops nothing, and let the job work for a while";
      throw new HttpError(404, "not_recorded", `no policy closes ${job}, so its traffic is not recorded: ${fix}`);
    },
  );
}

/** One node at a time, since all of their denials together may not fit in memory. */
async function collect(
  controller: Controller,
  view: View,
  work: Work,
  wanted: (denial: NamedDenial) => boolean,
  limit: number,
): Promise<DenialList> {
  let denials: NamedDenial[] = [];
  let found = 0;
  await controller.caughtUp();
  for (const { id } of [...controller.index.hosts.all].filter(({ enforcer }) => enforcer !== null)) {
    const stored = await or503(readDenials(controller.reports, id), view.seesAll);
    const own = stored.flatMap(({ key, ...denial }) => asSeenIn(view, denial) ?? []).filter(wanted);
    found += own.length;
    if (own.length > 0) denials = denials.concat(own).sort(latestFirst).slice(0, limit);
    await work.turn();
  }
  return { denials, more: found - denials.length };
}

/** A team sees what its own policies denied. Of a peer in a namespace that it cannot read, it sees only the address. */
function asSeenIn(view: View, denial: NamedDenial): NamedDenial | null {
  const isVisible = ({ allocation }: Party): boolean => allocation === null || view.seesNamespace(allocation.namespace);
  if (!isVisible(subjectOf(denial))) return null;
  const shown = (party: Party): Party => (isVisible(party) ? party : { ip: party.ip, allocation: null, node: null });
  return {
    ...denial,
    from: shown(denial.from),
    to: shown(denial.to),
    label: isVisible(denial.to) ? denial.label : null,
  };
}

function subjectOf({ direction, from, to }: NamedDenial): Party {
  return direction === "ingress" ? to : from;
}

function isIn(
  allocation: Named | null,
  { namespace, job, allocation: prefix = "" }: Partial<Record<"namespace" | "job" | "allocation", string | undefined>>,
): boolean {
  if (allocation === null) return false;
  const inJob = job === undefined || allocation.job === job || allocation.parentJob === job;
  return inJob && allocation.namespace === (namespace ?? allocation.namespace) && allocation.id.startsWith(prefix);
}
