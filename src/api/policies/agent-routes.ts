import type { FastifyInstance } from "fastify";
import { z } from "zod";
import { errorSchema } from "../../http/errors.ts";
import { blockingParameters, INDEX_HEADER, staleParameter } from "../../http/parking.ts";
import { canonicalIp, workloadIp } from "../../model/ip.ts";
import { compareText } from "../../model/record.ts";
import type { Cluster } from "../../policy/cluster.ts";
import { mergeDenials } from "../../policy/denials.ts";
import { type EnforcerReport, REPORTS } from "../../policy/rows.ts";
import { type Denial, type EnforcementReport, enforcementReportSchema } from "../../protocol/enforcement-report.ts";
import { nodeRulesSchema } from "../../protocol/node-rules.ts";
import { readDenials, shared } from "./reports.ts";
import { enabled, type PolicyContext } from "./state.ts";

/** Room for some 50,000 guards beside the denials. */
const MAX_REPORT_BYTES = 8 * 2 ** 20;

const params = z.object({ id: z.string().min(1).max(64).describe("The node's whole ID") });
const version = z.string("must be given once").optional();
const querystring = z.strictObject({
  version: version.describe("Block while the rules have this version"),
  selectorsVersion: version.describe("Leave `selectors` out if they have this version"),
  index: blockingParameters.index.describe("Of the rules that are held. A later change of policy ends the wait too"),
  stale: staleParameter,
  wait: blockingParameters.wait,
});

type Params = z.infer<typeof params>;

/** The two routes of an enforcing agent. Rules name every namespace's addresses, so nobody else may use them. */
export function agentRoutes(app: FastifyInstance, { policies }: PolicyContext): void {
  const rules = {
    summary: "A node's rules; with `version`, once they have changed",
    params,
    querystring,
    response: { 200: nodeRulesSchema, default: errorSchema },
  };
  app.get<{ Params: Params; Querystring: z.infer<typeof querystring> }>(
    "/v1/node/:id/rules",
    { schema: rules, config: { agents: true } },
    async ({ view, work, waiter, params: { id }, query }, reply) => {
      const feed = view.requireFullAccess();
      const state = enabled(policies);
      const { rulebook } = state;
      const deadline = performance.now() + query.wait;
      const sawStale = query.stale ?? feed.freshness.stale;
      // Working out a node's rules takes milliseconds, and many agents can ask at the same moment.
      await work.turn({ first: true });
      for (let woken = true; ; ) {
        state.requireRules(id);
        if (!woken || rulebook.version(id) !== query.version || feed.freshness.stale !== sawStale) break;
        if (query.index !== undefined && query.index < rulebook.neededIndex(id)) break;
        const waitMs = deadline - performance.now();
        woken = (await waiter.park<boolean>(waitMs, (wake) => rulebook.listen(id, () => wake(true)))) ?? false;
      }
      reply.header(INDEX_HEADER, view.index).type("application/json; charset=utf-8");
      return rulebook.answer(id, query, feed.freshness.stale);
    },
  );

  const report = {
    summary: "Report what a node enforces, and what it has denied",
    params,
    body: enforcementReportSchema,
    response: { 200: z.object({}), default: errorSchema },
  };
  app.put<{ Params: Params; Body: EnforcementReport }>(
    "/v1/node/:id/enforcement",
    { schema: report, bodyLimit: MAX_REPORT_BYTES, config: { agents: true } },
    async ({ view, params: { id: nodeId }, body }) => {
      const { reports, cluster } = enabled(policies);
      const { index, version, error, denials, observed } = body;
      // This goes first, so that a service that has just started has the node's addresses before it gives out rules.
      if (observed !== undefined || !body.enforcing) {
        await shared(reports.put(REPORTS.observed, nodeId, body.enforcing ? observed : null));
      }
      await shared(
        Promise.all([
          reports.put(REPORTS.enforcer, nodeId, forWriter(body, nodeId, cluster)),
          reports.put(REPORTS.progress, nodeId, { index, version, error }),
        ]),
      );
      if (denials === undefined || !view.ready) return {};
      const earlier = await readDenials(reports, nodeId);
      const directory = { cluster, holders: (ip: string) => view.records(view.select({ ip: [ip] })) };
      const merged = mergeDenials({ nodeId, denials: readable(denials), nowMs: Date.now() }, earlier, directory);
      await shared(reports.put(REPORTS.denials, nodeId, merged));
      return {};
    },
  );
}

/** Lists are sorted, so that a report that says nothing new changes no row. */
function forWriter(report: EnforcementReport, nodeId: string, cluster: Cluster): EnforcerReport {
  const knocks = new Map<string, EnforcerReport["knocks"][number]>();
  for (const { direction, allocation: receiver, peer } of readable(report.denials ?? [])) {
    for (const node of direction === "ingress" ? cluster.enforcers.nodesAt(peer) : []) {
      if (node !== nodeId) knocks.set(`${node} ${receiver}`, { node, receiver });
    }
  }
  return {
    state: report.enforcing ? "enforcing" : "off",
    gate: report.gate,
    addresses: [...new Set(report.addresses.flatMap((ip) => workloadIp(ip) ?? []))].sort(compareText),
    guards: report.enforcing ? report.guards.toSorted(compareText) : [],
    unenforced: report.unenforced.toSorted((a, b) => compareText(a.id, b.id)),
    knocks: [...knocks.values()],
    remembered: report.policies ?? [],
  };
}

function readable(denials: Denial[]): Denial[] {
  return denials.flatMap((denial) => {
    const peer = canonicalIp(denial.peer);
    return peer === null ? [] : { ...denial, peer };
  });
}
