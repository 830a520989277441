import type { FastifyInstance } from "fastify";
import { z } from "zod";
import { explain } from "../../controller/explain.ts";
import { Progress } from "../../controller/progress.ts";
import type { Connection } from "../../controller/ways.ts";
import { errorSchema, HttpError } from "../../http/errors.ts";
import { type Explanation, explanationSchema, groupName, type Party, type Verdict } from "../../policy/answers.ts";
import { known, type PolicyContext, slicesOn } from "./context.ts";
import { connectionsOf } from "./ends.ts";
import { nameParameter } from "./parameters.ts";
import { pastVerdicts } from "./past-verdicts.ts";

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
      const controller = await known(policies);
      const { index } = controller;
      const asker = {
        index,
        progress: new Progress(controller, view),
        seesNamespace: view.seesAll ? null : (namespace: string) => view.seesNamespace(namespace),
      };

      const alike = new Map<string, Verdict>();
      let [connections, verdicts]: [Connection[], Verdict[]] = [[], []];
      try {
        connections = connectionsOf(query, view, index);
      } catch (error) {
        const isGone = error instanceof HttpError && error.code === "not_found";
        if (isGone) verdicts = await pastVerdicts(controller, { view, work }, query);
        if (verdicts.length === 0) throw error;
      }
      await slicesOn(controller, work).each(connections, (connection) => {
        for (const verdict of explain(connection, asker)) {
          const key = JSON.stringify({ ...verdict, from: kindOf(verdict.from), to: kindOf(verdict.to), at: null });
          const first = alike.get(key);
          if (first === undefined) alike.set(key, verdict);
          else first.pairs++;
        }
      });
      verdicts.push(...alike.values());
      const outcomes = new Set(verdicts.map(({ allowed }) => allowed));
      return {
        index: view.index,
        stale: view.freshness.stale,
        allowed: outcomes.has(false) ? false : outcomes.has(null) ? null : true,
        enforced: verdicts.every(({ enforced }) => enforced),
        verdicts,
        ...(connections.length === 0 && { recorded: true }),
      };
    },
  );
}

function kindOf({ allocation, ip }: Party): string | null {
  return allocation === null ? ip : groupName(allocation);
}
