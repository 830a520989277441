import type { FastifyInstance, FastifyReply } from "fastify";
import { z } from "zod";
import { HttpError } from "../http/errors.ts";
import { blockingParameters, INDEX_HEADER, Parking } from "../http/parking.ts";
import type { AgentReport } from "../protocol/agent-report.ts";
import type { Latest } from "./latest.ts";
import { ALLOCATION_ID } from "./probes/names.ts";

/** One query from each replica of the service is the real use. */
const MAX_PARKED = 1_000;

const querystring = z.strictObject(blockingParameters);
const params = z.object({ id: z.string().toLowerCase().regex(ALLOCATION_ID, "must be an allocation's full id") });
type ReportQuery = z.infer<typeof querystring>;

export function addAgentRoutes(app: FastifyInstance, latest: Latest<AgentReport>, shutdown: AbortSignal): void {
  const parking = new Parking(shutdown, MAX_PARKED);

  const current = (): AgentReport => {
    if (latest.value === null) throw new HttpError(503, "not_ready", "the probes have not finished their first try");
    return latest.value;
  };
  const awaited = async ({ index, wait }: ReportQuery, reply: FastifyReply): Promise<AgentReport> => {
    if (index === current().index) await parking.park(reply.raw, wait, (wake) => latest.subscribe(wake));
    const report = current();
    reply.header(INDEX_HEADER, report.index);
    return report;
  };

  app.get("/readyz", { config: { open: true } }, async () => {
    current();
    return "ok\n";
  });

  app.get<{ Querystring: ReportQuery }>("/v1/client/allocations/net", { schema: { querystring } }, (request, reply) =>
    awaited(request.query, reply),
  );

  app.get<{ Querystring: ReportQuery; Params: z.infer<typeof params> }>(
    "/v1/client/allocation/:id/net",
    { schema: { querystring, params } },
    async (request, reply) => {
      const { index, probes, allocations } = await awaited(request.query, reply);
      const allocation = allocations.find(({ id }) => id === request.params.id);
      if (allocation === undefined) {
        throw new HttpError(404, "not_found", `no namespace or running task of ${request.params.id} is seen here`);
      }
      return { index, probes, allocation };
    },
  );
}
