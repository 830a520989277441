import type { FastifyInstance } from "fastify";
import { z } from "zod";
import { NODE_NAMES_TABLE, type NodeName, nodeNamesIn } from "../feed/node-names.ts";
import { errorSchema, HttpError } from "../http/errors.ts";
import { nearestName } from "../input/spelling.ts";

const querystring = z.strictObject({ node: z.string("must be given once").min(1, "is empty").max(512) });

const schema = {
  summary: "Whether one of Nomad's nodes has this name or ID, even one that runs nothing",
  querystring,
  response: {
    200: z.object({
      exists: z.boolean(),
      meant: z.string().nullable().describe("If not, the most similar of the nodes that the caller may see"),
    }),
    default: errorSchema,
  },
};

export function nodesRoute(app: FastifyInstance): void {
  const options = { schema, config: { costly: true } };
  app.get<{ Querystring: z.infer<typeof querystring> }>("/v1/nodes/lookup", options, async ({ query, view }) => {
    const exists = view.hasNode(query.node);
    if (exists === null) throw new HttpError(503, "not_ready", "the nodes have not been listed yet");
    if (exists) return { exists, meant: null };
    const table = view.seesAll ? view.requireFullAccess().table(NODE_NAMES_TABLE) : null;
    const nodes = table ? nodeNamesIn(table) : new Map(Array.from(view.scan(), ({ node }) => [node.id, node])).values();
    return { exists, meant: similarNode(query.node, [...nodes]) };
  });
}

/** `hostname` may give the name with its domain or without, and Nomad's commands show the start of an ID. */
function similarNode(text: string, nodes: NodeName[]): string | null {
  const names = nodes.map(({ name }) => name);
  return (
    names.find((name) => name.split(".")[0] === text.split(".")[0]) ??
    nodes.find(({ id }) => text.length >= 8 && id.startsWith(text))?.id ??
    nearestName(text, names)
  );
}
