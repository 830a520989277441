import type { FastifyInstance } from "fastify";
import { z } from "zod";
import { LateGuards } from "../../controller/late-guards.ts";
import { Overrides } from "../../controller/overrides.ts";
import { Progress } from "../../controller/progress.ts";
import { Survey } from "../../controller/survey.ts";
import { Ungated } from "../../controller/ungated.ts";
import { errorSchema } from "../../http/errors.ts";
import { compareText } from "../../model/record.ts";
import {
  type AllocationPolicies,
  allocationPoliciesSchema,
  type NodeStatus,
  type PolicyList,
  type PolicyStatus,
  policyListSchema,
  type Reach,
} from "../../policy/answers.ts";
import { byPrecedence } from "../../policy/compile.ts";
import { inForce, type Policy, policyKey, type StoredPolicy } from "../../policy/policy.ts";
import { reachesInto } from "../../policy/resolve.ts";
import { describeRule } from "../../policy/write.ts";
import { DIRECTIONS } from "../../protocol/chain.ts";
import { hostsSeenBy, known, type PolicyContext, problemsAsTold, slicesOn } from "./context.ts";
import { nameParameter } from "./parameters.ts";

const querystring = z.strictObject({
  namespace: nameParameter
    .describe("Only this namespace's policies, and the cluster policies that govern it")
    .optional(),
  name: nameParameter.describe("Only the policies of this name").optional(),
});

const list = {
  summary: "The policies, what they select, and whether each node enforces them",
  querystring,
  response: { 200: policyListSchema, default: errorSchema },
};

const ofAllocation = {
  summary: "The policies that govern one allocation, and whether they are enforced",
  params: z.object({ id: nameParameter.describe("The allocation's ID, or the start of it") }),
  querystring: z.strictObject({}),
  response: { 200: allocationPoliciesSchema, default: errorSchema },
};

export function listRoutes(app: FastifyInstance, { policies }: PolicyContext): void {
  app.get<{ Querystring: z.infer<typeof querystring> }>(
    "/v1/policies",
    { schema: list, config: { costly: true } },
    async ({ view, work, query: { namespace, name } }): Promise<PolicyList> => {
      if (namespace !== undefined) view.requireNamespace(namespace);
      const controller = await known(policies);
      const wanted = (of: string | null): boolean =>
        of === null || (view.seesNamespace(of) && of === (namespace ?? of));
      // The rows are taken before the nodes' states, so no node is called current for a version that it has not had.
      const { index } = view;
      const rows = [...controller.rows.values()]
        .filter((row) => (wanted(row.namespace) || row.policy?.tier) && row.name === (name ?? row.name))
        .sort((a, b) => compareText(policyKey(a), policyKey(b)));
      const slices = slicesOn(controller, work);
      const progress = new Progress(controller, view);
      const nodes = new Map<string, NodeStatus>();
      await slices.each(hostsSeenBy(controller, view), (host) => nodes.set(host.id, progress.status(host)));
      const lateGuards = new LateGuards(controller.agents);
      await slices.each([...controller.index.hosts.all], (host) => lateGuards.add(host));

      const survey = new Survey(controller.index, (each) => view.seesNamespace(each));
      const ungated = new Ungated(survey, controller.agents);
      const overrides = new Overrides(survey, controller.rows);
      const namespaces = [...controller.index.policies.namespaces.keys()].filter(wanted);
      const governs = ({ select }: Policy): boolean =>
        namespaces.some((each) => reachesInto(select, each)) ||
        survey.find(select).some((identity) => wanted(identity.namespace));
      const statuses: PolicyStatus[] = [];
      for (const row of rows) {
        const policy = survey.resolve(row.policy);
        await slices.finish(survey.prepare(policy));
        // Every team may read the cluster policies that govern it.
        if (!wanted(row.namespace) && !(policy && governs(policy))) continue;
        const reach = { ...survey.reach(policy), ...ungated.of(policy) };
        // To a team, the operator's peers would all seem to match nothing.
        if (!view.seesNamespace(row.namespace)) reach.warnings = [];
        reach.warnings.push(...(await slices.finish(overrides.of(policy, { opened: false }))));
        const guarded = policy?.ingress ? survey.find(policy.select) : [];
        const hasLateGuard = guarded.some((identity) => lateGuards.concern(identity));
        const state = stateOf(row, reach, nodes, hasLateGuard);
        statuses.push({ ...headOf(row), modifyIndex: row.modifyIndex, state, ...reach });
      }
      return {
        index,
        stale: view.freshness.stale,
        problems: problemsAsTold(controller, view).filter((problem) => wanted(problem.namespace)),
        policies: statuses,
        nodes: [...nodes.values()].sort((a, b) => compareText(a.name, b.name)),
      };
    },
  );

  app.get<{ Params: { id: string } }>(
    "/v1/allocation/:id/policies",
    { schema: ofAllocation, config: { costly: true } },
    async ({ view, params }): Promise<AllocationPolicies> => {
      const controller = await known(policies);
      const { id } = view.selectOne(params.id);
      const member = view.record(id) && controller.index.member(id);
      if (member === undefined) throw view.absent(id);
      const { record, identity, host, obstacle, changedAt } = member;
      view.requireNamespace(record.namespace);
      const rows = identity.policies
        .toSorted(byPrecedence)
        .flatMap((policy) => controller.rows.get(policyKey(policy)) ?? []);
      const late = new Progress(controller, view).whyLacks(host, Math.max(changedAt, identity.changedAt));
      const reason = obstacle ?? (late && `node ${record.node.name}: ${late}`);
      return { index: view.index, policies: rows.map(headOf), enforced: reason === null, reason };
    },
  );
}

function headOf(row: StoredPolicy): AllocationPolicies["policies"][number] {
  const { namespace, name, policy, mistakes } = row;
  const directions = DIRECTIONS.filter((direction) => policy?.[direction]);
  const { mode = null, tier = "team", priority = null } = policy ?? {};
  const rules = (tier === "team" ? [] : directions).flatMap((direction) =>
    (policy?.[direction] ?? []).map((rule) => ({ direction, line: rule.line, text: describeRule(rule, direction) })),
  );
  return { namespace, name, mode, tier, priority, directions, rules, mistakes, inForce: inForce(row) };
}

function stateOf(
  row: StoredPolicy,
  reach: Reach & Pick<PolicyStatus, "ungatedCount">,
  nodes: Map<string, NodeStatus>,
  hasLateGuard: boolean,
): PolicyStatus["state"] {
  if (row.policy === null || row.policy.incomplete) return "invalid";
  if (reach.ungovernedCount > 0) return "partial";
  // A peer's node that enforces nothing has no part to play: its allocations are allowed nothing.
  const late = reach.nodes.some((id) => nodes.get(id)?.state !== "off" && !nodes.get(id)?.current);
  if (late || hasLateGuard) return "pending";
  return reach.ungatedCount > 0 ? "partial" : reach.selected === 0 ? "idle" : "enforced";
}
