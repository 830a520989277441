import type { FastifyInstance, FastifyReply, FastifyRequest } from "fastify";
import { z } from "zod";
import type { Controller } from "../../controller/controller.ts";
import { errorSchema } from "../../http/errors.ts";
import { indexParameter } from "../../http/parking.ts";
import {
  type Confirmations,
  confirmationsSchema,
  type Subscription,
  streamLineSchema,
  subscriptionSchema,
} from "../../protocol/stream.ts";
import { enabled, type PolicyContext, unknownError } from "./context.ts";
import { type NodeParams, nodeParams } from "./parameters.ts";

/** Room for the versions of some 50,000 sets. */
const MAX_SUBSCRIPTION_BYTES = 4 * 2 ** 20;
/**
 * A replica that is starting lets an agent wait this long for its snapshot, and then turns it away to the next replica.
 * If it did so at once, a thousand agents would ask and report again and again, and slow the start.
 */
const STARTING_MS = 3_000;

const response = { 200: streamLineSchema, default: errorSchema };
const follow = {
  summary: "For agents: a node's rules and each change to them, as JSON lines",
  params: nodeParams,
  body: subscriptionSchema,
  response,
};
const look = { summary: "For agents: a node's rules as they are now, as JSON lines", params: nodeParams, response };

const confirmationsQuery = z.strictObject({ index: indexParameter.describe("Of the rules that the agent holds") });
const confirmations = {
  summary: "For agents: which nodes do not enforce the rules of an index yet",
  params: nodeParams,
  querystring: confirmationsQuery,
  response: { 200: confirmationsSchema, default: errorSchema },
};

/** What an enforcing agent asks the service. Rules name every namespace's addresses, so nobody else may ask. */
export function rulesRoutes(app: FastifyInstance, { policies }: PolicyContext): void {
  const ready = async (nodeId: string): Promise<Controller> => {
    const controller = enabled(policies);
    await controller.caughtUp();
    const why = controller.whyNoRules(nodeId);
    if (why !== null) throw unknownError(why);
    return controller;
  };
  const config = { agents: true };
  // After a restart all agents ask at once. Their bodies are read only when there are rules for them.
  const preParsing = async ({ view, params }: FastifyRequest<{ Params: NodeParams }>): Promise<void> => {
    if (policies !== undefined) await view.untilReady(STARTING_MS);
    await ready(params.id);
  };

  app.post<{ Params: NodeParams; Body: Subscription }>(
    "/v1/node/:id/rules",
    { config, preParsing, schema: follow, bodyLimit: MAX_SUBSCRIPTION_BYTES },
    async ({ view, params: { id }, body }, reply) => {
      // An agent that comes from another replica must not be taken back to older rules.
      await view.follow(view.select({}), body.index ?? 0).catchUp();
      stream(await ready(id), id, body, reply, { once: false });
    },
  );

  app.get<{ Params: NodeParams }>("/v1/node/:id/rules", { config, schema: look }, async ({ params }, reply) => {
    stream(await ready(params.id), params.id, { index: null, versions: [] }, reply, { once: true });
  });

  app.get<{ Params: NodeParams; Querystring: z.infer<typeof confirmationsQuery> }>(
    "/v1/node/:id/confirmations",
    { config, schema: confirmations },
    async ({ params: { id }, query }): Promise<Confirmations> => {
      const answer = await (await ready(id)).questions.ask(id, query.index);
      await ready(id);
      return answer;
    },
  );
}

function stream(
  { streams }: Controller,
  nodeId: string,
  subscription: Subscription,
  reply: FastifyReply,
  options: { once: boolean },
): void {
  const output = reply.hijack().raw;
  if (output.closed) return;
  output.writeHead(200, { "content-type": "application/x-ndjson", "x-accel-buffering": "no" });
  streams.open(nodeId, subscription, output, options);
}
