import type { FastifyInstance } from "fastify";
import { z } from "zod";
import { StartQuery } from "../../controller/start.ts";
import { errorSchema } from "../../http/errors.ts";
import { START_WAIT_MS } from "../../protocol/start.ts";
import { type StartAnswer, startAnswerSchema } from "../../protocol/stream.ts";
import { enabled, type PolicyContext, unknownError } from "./context.ts";
import { type NodeParams, nodeParams } from "./parameters.ts";

/** Nearly every step ends with some agent's report. This is for the few that do not. */
const LOOK_AGAIN_MS = 250;

const startBody = z.object({
  allocation: z.string().describe("Its ID"),
  addresses: z.array(z.string()).describe("Those of the namespace in which the task is about to start"),
  hasCgroup: z.boolean().optional().describe("It is a container on the host's network that the agent can govern"),
});

const schema = {
  summary: "For agents: wait until an allocation's rules are in force at both ends",
  params: nodeParams,
  body: startBody,
  response: { 200: startAnswerSchema, default: errorSchema },
};

export function startRoute(app: FastifyInstance, { policies }: PolicyContext): void {
  app.post<{ Params: NodeParams; Body: z.infer<typeof startBody> }>(
    "/v1/node/:id/start",
    { config: { agents: true }, schema },
    async ({ waiter, params, body }): Promise<StartAnswer> => {
      const controller = enabled(policies);
      const question = new StartQuery(body);
      const deadline = performance.now() + START_WAIT_MS;
      for (;;) {
        await controller.caughtUp();
        const why = controller.whyNoRules(params.id);
        if (why !== null) throw unknownError(why);
        const missing = question.whyWait(controller.index, controller.agents);
        const isOver = controller.stale || waiter.over || performance.now() >= deadline;
        if (missing === null || isOver) return { missing };
        await waiter.park<true>(LOOK_AGAIN_MS, (wake) => controller.agents.listen(() => wake(true)));
      }
    },
  );
}
