import type { FastifyInstance } from "fastify";
import { z } from "zod";
import { errorSchema } from "../../http/errors.ts";
import { type Explanation, explanationSchema, groupName, type Party, type Verdict } from "../../policy/answers.ts";
import { explain } from "../../policy/explain.ts";
import { connectionsOf } from "./ends.ts";
import { nameParameter } from "./parameters.ts";
import { nodeStatuses } from "./reports.ts";
import { known, type PolicyContext } from "./state.ts";

/** Some milliseconds of work. */
const PAIRS_PER_SLICE = 200;

const END = "A job, namespace/job, an allocation's name or ID, or an IP";
const querystring = z.strictObject({
  from: nameParameter.describe(END),
  to: nameParameter.describe(END),
  port: nameParameter.describe("As in a policy: 5432, 53/udp, a label or icmp"),
  namespace: nameParameter.describe("Of a job that is named without one").default("default"),
});

const schema = {
  summary: "Whether a connection is allowed, by which rule on each side, and whether that is enforced",
  querystring,
  response: { 200: explanationSchema, default: errorSchema },
};

export function explainRoute(app: FastifyInstance, { policies }: PolicyContext): void {
  app.get<{ Querystring: z.infer<typeof querystring> }>(
    "/v1/policies/explain",
    { schema, config: { costly: true } },
    async ({ view, work, query }): Promise<Explanation> => {
      if (query.namespace !== "default") view.requireNamespace(query.namespace);
      const state = known(policies);
      const connections = connectionsOf(query, view, state.cluster);
      const nodeIds = new Set(
        connections.flatMap(({ from, to }) => [from, to].flatMap(({ record }) => record?.node.id ?? [])),
      );
      const nodes = await nodeStatuses(state, view, work, [...nodeIds]);

      const alike = new Map<string, Verdict>();
      for (const [position, connection] of connections.entries()) {
        const verdict = explain(state.cluster, connection, (nodeId) => nodes.get(nodeId)?.reason ?? null);
        const key = JSON.stringify({ ...verdict, from: kindOf(verdict.from), to: kindOf(verdict.to) });
        const first = alike.get(key);
        if (first === undefined) alike.set(key, verdict);
        else first.pairs++;
        if (position % PAIRS_PER_SLICE === 0) await work.turn();
      }
      const verdicts = [...alike.values()];
      return {
        index: view.index,
        stale: view.freshness.stale,
        allowed: verdicts.every(({ allowed }) => allowed),
        enforced: verdicts.every(({ enforced }) => enforced),
        verdicts,
      };
    },
  );
}

function kindOf({ allocation, ip }: Party): string | null {
  return allocation === null ? ip : groupName(allocation);
}
