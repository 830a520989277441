import type { FastifyInstance } from "fastify";
import { z } from "zod";
import { errorSchema, HttpError } from "../http/errors.ts";
import { blockingParameters, INDEX_HEADER, staleParameter } from "../http/parking.ts";
import { taskAddresses } from "../model/reach.ts";
import { whyMissing } from "../model/reasons.ts";
import { type Allocation, allocationSchema } from "../model/record.ts";
import { ID_LENGTH } from "./request/sorted.ts";
import type { View } from "./request/view.ts";
import type { Work } from "./request/work.ts";

const RECHECK_STALE_MS = 1_000;

const params = z.object({
  id: z
    .string()
    .regex(/^[\da-f-]{1,36}$/i, "must be an allocation's ID, or the start of one")
    .transform((id) => id.toLowerCase()),
});
const recordQuery = z.strictObject({ ...blockingParameters, stale: staleParameter });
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

export function allocationRoutes(app: FastifyInstance): void {
  app.get<{ Params: Params; Querystring: z.infer<typeof recordQuery> }>(
    "/v1/allocation/:id",
    { schema: recordSchema },
    async ({ params, query, view, work }, reply) => {
      const selected = await select(params, view, work);
      if (query.index !== undefined) {
        const cursor = view.follow(selected, query.index, query.stale);
        await cursor.catchUp();
        if (view.record(selected.id) !== undefined) await cursor.next(query.wait);
      }
      const { index } = view;
      reply.header(INDEX_HEADER, index);
      const allocation = view.record(selected.id);
      if (allocation === undefined) throw view.absent(selected.id);
      return { index, stale: view.isStale(selected), allocation };
    },
  );

  app.get<{ Params: Params; Querystring: IpQuery }>(
    "/v1/allocation/:id/ip",
    { schema: ipSchema },
    async ({ params, query, view, work, waiter }, reply) => {
      const selected = await select(params, view, work);
      const deadline = performance.now() + query.wait;
      for (let seen = false; ; ) {
        const record = view.record(selected.id);
        const answer =
          record === undefined ? view.absent(selected.id) : addressOf(record, query, view.mayBeOutdated(selected));
        reply.header(INDEX_HEADER, view.index);
        if (typeof answer === "string") return reply.type("text/plain").send(`${answer}\n`);
        const hopeless = record === undefined ? seen : record.addressStatus === "host";
        if (hopeless || performance.now() >= deadline || waiter.over) throw answer;
        seen ||= record !== undefined;
        // Nomad can recover while an agent keeps the selection stale, and that wakes nobody.
        const waitMs = answer.code === "stale" ? RECHECK_STALE_MS : Number.POSITIVE_INFINITY;
        await view.follow(selected, view.index).next(Math.min(waitMs, deadline - performance.now()));
      }
    },
  );
}

/** The start of an ID is looked for among all records, so it waits for the caller's turn. */
async function select({ id }: Params, view: View, work: Work): Promise<ReturnType<View["selectOne"]>> {
  if (id.length < ID_LENGTH) await work.turn({ first: true });
  return view.selectOne(id);
}

/** The address, or the reason that there is none. */
function addressOf(record: Allocation, { family, task }: IpQuery, stale: boolean): string | HttpError {
  const none = (code: string, message: string): HttpError => new HttpError(404, code, message);
  const own = task === undefined ? record.addresses : taskAddresses(record, task);
  // A task with no address of its own has the group's, but that is known only once nothing is outstanding.
  const shared = record.addressStatus === "known" ? record.addresses.filter(({ kind }) => kind === "alloc") : [];
  const candidates = (own.length > 0 ? own : shared).filter((address) => (family ?? address.family) === address.family);
  const address = candidates.find(({ conflict }) => !conflict);

  // A driver's address changes when its task restarts, which we may have missed. The group's stays.
  if (address?.kind === "driver" && stale)
    return none("stale", "the feed is stale, so the address may be an earlier run's");
  if (address !== undefined) return address.ip;
  if (candidates.length > 0) return none("conflict", "another live allocation claims the same address");
  if (record.addressStatus === "known") return none("no_address", "it has no address that matches");
  return none(record.addressStatus, whyMissing(record) ?? "");
}
