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
  const options = {
    config: { agents: true },
    // After a restart all agents ask until there are rules. They are turned away before their bodies are read.
    preParsing: async ({ params }: FastifyRequest<{ Params: NodeParams }>) => void (await ready(params.id)),
  };

  app.post<{ Params: NodeParams; Body: Subscription }>(
    "/v1/node/:id/rules",
    { ...options, schema: follow, bodyLimit: MAX_SUBSCRIPTION_BYTES },
    async ({ view, params: { id }, body }, reply) => {
      // An agent that comes from another replica must not be taken back to older rules.
      await view.follow(view.select({}), body.index ?? 0).catchUp();
      stream(await ready(id), id, body, reply, { once: false });
    },
  );

  app.get<{ Params: NodeParams }>("/v1/node/:id/rules", { ...options, schema: look }, async ({ params }, reply) => {
    stream(enabled(policies), params.id, { index: null, versions: [] }, reply, { once: true });
  });

  app.get<{ Params: NodeParams; Querystring: z.infer<typeof confirmationsQuery> }>(
    "/v1/node/:id/confirmations",
    { config: options.config, schema: confirmations },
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
