import type { FastifyInstance } from "fastify";
import { z } from "zod";
import { byId, type Feed } from "../feed/feed.ts";
import { errorSchema, HttpError } from "../http/errors.ts";
import { blockingParameters, INDEX_HEADER } from "../http/parking.ts";
import { type Allocation, allocationSchema } from "../model/record.ts";
import type { ApiContext } from "./context.ts";
import { Cursor, currentIndex, isStale, type Selection } from "./cursor.ts";

const ID_LENGTH = 36;

const params = z.object({
  id: z
    .string()
    .regex(/^[\da-f-]{1,36}$/i, "must be an allocation's ID, or the start of one")
    .transform((id) => id.toLowerCase()),
});
const recordQuery = z.strictObject(blockingParameters);
const ipQuery = z.strictObject({
  wait: blockingParameters.wait,
  family: z.enum(["4", "6"], "must be 4 or 6").transform(Number).optional(),
  task: z.string("must be given once").min(1, "is empty").describe("Its own address, else the group's").optional(),
});

type Params = z.infer<typeof params>;
type IpQuery = z.infer<typeof ipQuery>;

const recordSchema = {
  summary: "One record; with `index`, once it has changed",
  params,
  querystring: recordQuery,
  response: {
    200: z.object({ index: z.number(), stale: z.boolean(), allocation: allocationSchema }),
    default: errorSchema,
  },
};
const ipSchema = {
  summary: "An allocation's first unconflicted address, as plain text, once it has one",
  params,
  querystring: ipQuery,
  response: {
    200: { description: "The address", content: { "text/plain": { schema: z.string() } } },
    default: errorSchema,
  },
};

export function allocationRoutes(app: FastifyInstance, context: ApiContext): void {
  const { feed } = context;

  app.get<{ Params: Params; Querystring: z.infer<typeof recordQuery> }>(
    "/v1/allocation/:id",
    { schema: recordSchema },
    async ({ params, query }, reply) => {
      const selected = selectOne(feed, params.id);
      if (query.index !== undefined) {
        const cursor = new Cursor(context, selected, query.index, reply.raw);
        await cursor.catchUp();
        if (feed.records.has(selected.key)) await cursor.next(query.wait);
      }
      const index = currentIndex(feed);
      reply.header(INDEX_HEADER, index);
      const allocation = feed.records.get(selected.key);
      if (allocation === undefined) throw notFound(params.id);
      return { index, stale: isStale(feed, selected), allocation };
    },
  );

  app.get<{ Params: Params; Querystring: IpQuery }>(
    "/v1/allocation/:id/ip",
    { schema: ipSchema },
    async ({ params, query }, reply) => {
      const selected = selectOne(feed, params.id);
      const deadline = performance.now() + query.wait;
      for (let seen = false; ; ) {
        const record = feed.records.get(selected.key);
        const answer = record === undefined ? notFound(params.id) : addressOf(record, query, feed.freshness.stale);
        reply.header(INDEX_HEADER, currentIndex(feed));
        if (typeof answer === "string") return reply.type("text/plain").send(`${answer}\n`);
        const hopeless = record === undefined ? seen : record.addressStatus === "host";
        if (hopeless || performance.now() >= deadline || context.parking.over(reply.raw)) throw answer;
        seen ||= record !== undefined;
        await new Cursor(context, selected, currentIndex(feed), reply.raw).next(deadline - performance.now());
      }
    },
  );
}

/** Selects the allocation with this ID or unique prefix. The selection's key is the whole ID. */
function selectOne(feed: Feed, prefix: string): Selection {
  currentIndex(feed);
  const ids = prefix.length === ID_LENGTH ? [prefix] : [...feed.records.keys()].filter((id) => id.startsWith(prefix));
  if (ids.length > 1) throw new HttpError(400, "ambiguous_prefix", `${ids.length} allocations start with ${prefix}`);
  if (ids[0] === undefined) throw notFound(prefix);
  return { ...byId(ids[0]), key: ids[0], byService: false };
}

function notFound(id: string): HttpError {
  return new HttpError(404, "not_found", `no live allocation has the ID ${id}`);
}

/** The address, or the reason that there is none. */
function addressOf(record: Allocation, { family, task }: IpQuery, stale: boolean): string | HttpError {
  const none = (code: string, message: string): HttpError => new HttpError(404, code, message);
  const own = record.addresses.filter((address) => task === undefined || address.task === task);
  // A task with no address of its own has the group's, but that is known only once nothing is outstanding.
  const shared = record.addressStatus === "known" ? record.addresses.filter(({ kind }) => kind === "alloc") : [];
  const candidates = (own.length > 0 ? own : shared).filter((address) => (family ?? address.family) === address.family);
  const address = candidates.find(({ conflict }) => !conflict);

  // A driver's address changes when its task restarts, which we may have missed. The group's stays.
  if (address?.kind === "driver" && stale)
    return none("stale", "the feed is stale, so the address may be an earlier run's");
  if (address !== undefined) return address.ip;
  if (candidates.length > 0) return none("conflict", "another live allocation claims the same address");
  switch (record.addressStatus) {
    case "host":
      return none("host", `it shares the network of its node, ${record.node.address ?? record.node.name}`);
    case "pending":
      return none("pending", "its address has not been reported yet");
    case "unobserved":
      return none("unobserved", "no source sees its driver's address: run allocwatch agent on its node");
    case "known":
      return none("no_address", "it has no address that matches");
  }
}
