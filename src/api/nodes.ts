import type { FastifyInstance } from "fastify";
import { z } from "zod";
import { NODE_NAMES_TABLE, nodeNamesIn } from "../feed/node-names.ts";
import { errorSchema, HttpError } from "../http/errors.ts";

const schema = {
  summary: "The ID and name of each of Nomad's nodes, also of those that run nothing",
  querystring: z.strictObject({}),
  response: {
    200: z.object({ nodes: z.array(z.object({ id: z.string(), name: z.string() })) }),
    default: errorSchema,
  },
};

export function nodesRoute(app: FastifyInstance): void {
  app.get("/v1/nodes", { schema, config: { costly: true } }, async ({ view }) => {
    const table = view.requireFullAccess().table(NODE_NAMES_TABLE);
    if (table === null) throw new HttpError(503, "not_ready", "the nodes have not been listed yet");
    return { nodes: nodeNamesIn(table) };
  });
}
