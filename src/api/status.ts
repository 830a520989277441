import type { FastifyInstance } from "fastify";
import { Registry } from "prom-client";
import { z } from "zod";
import { NODE_NAMES_TABLE } from "../feed/node-names.ts";
import { errorSchema } from "../http/errors.ts";
import { findingSchema } from "../model/finding.ts";
import { feedIsStale, type SourceStatus, type Status, statusSchema } from "../model/status.ts";
import type { ApiContext } from "./context.ts";
import { addFeedGauges } from "./metrics.ts";
import { summarise } from "./policies/summary.ts";
import type { View } from "./request/view.ts";
import type { Work } from "./request/work.ts";

/** The routes that tell how the service is doing. */
export function statusRoutes(app: FastifyInstance, context: ApiContext): void {
  const { metrics, replica, version, policies } = context;
  // A stale replica is ready: its answers say so, and are better than none.
  app.get(
    "/readyz",
    { config: { open: true }, schema: { summary: "Readiness: 503 until there is a whole snapshot" } },
    async ({ view }, reply) =>
      !view.ready
        ? reply
            .code(503)
            .send({ error: { code: "not_ready", message: "there is no whole snapshot yet; see /v1/status" } })
        : "ok\n",
  );

  const metricsOptions = { schema: { summary: "Prometheus metrics" }, config: { costly: true } };
  app.get("/metrics", metricsOptions, async ({ view, work }, reply) => {
    const registry = view.seesAll ? metrics.registry : registryOf(view, work);
    reply.type(registry.contentType);
    return registry.metrics();
  });

  const schema = {
    summary: "Each source's state and age. For people: its content may change",
    querystring: z.strictObject({}),
    response: { 200: statusSchema, default: errorSchema },
  };
  app.get("/v1/status", { schema, config: { costly: true } }, async ({ view }): Promise<Status> => {
    const summary = policies && (await summarise(policies, view));
    const { freshness, writerSettings: writer } = view;
    const { problem, sources } = freshness;
    return {
      version,
      role: replica.role,
      region: replica.region,
      store: view.store,
      index: view.ready ? view.index : null,
      allocations: view.size,
      stale: feedIsStale(freshness),
      problem,
      ...(view.seesAll && replica.historyProblem && { historyProblem: replica.historyProblem }),
      sources: sources.map((source) => ({
        ...source,
        ...(source.name === "nomad" &&
          writer && { metaKeys: [...writer.metaKeys], policies: writer.policies || undefined }),
        nodeNames: source.state === "failing" ? affectedNodes(view, source) : undefined,
        ageSeconds: source.answeredAt === null ? null : Math.max(0, Date.now() - Date.parse(source.answeredAt)) / 1000,
      })),
      ...(summary && { policies: summary }),
    };
  });

  const doctorSchema = {
    summary:
      "What `allocwatch doctor` finds of Nomad, Consul, Redis and the agents. For people: its content may change",
    querystring: z.strictObject({}),
    response: { 200: z.object({ findings: z.array(findingSchema) }), default: errorSchema },
  };
  app.get("/v1/doctor", { schema: doctorSchema, config: { costly: true } }, async ({ view }) => {
    view.requireFullAccess();
    return { findings: await context.checkSources() };
  });
}

/** A team is told only of the nodes that run its allocations. */
function affectedNodes(view: View, source: SourceStatus): string[] | undefined {
  if (view.seesAll) {
    const names = view.requireFullAccess().table(NODE_NAMES_TABLE);
    return source.nodes?.map((id) => String(names?.get(id) ?? id));
  }
  const ids = view.failingSources(view.select({})).find(({ name }) => name === source.name)?.nodes;
  if (!ids || source.name === "nomad") return undefined;
  const affected = new Set(ids);
  return [...new Set(view.nodes().flatMap(({ id, name }) => (affected.has(id) ? name : [])))];
}

/** The other metrics count what all callers do, so one who does not see everything gets only these. */
function registryOf(view: View, work: Work): Registry {
  const registry = new Registry();
  const gauged = { ready: view.ready, freshness: view.freshness, records: () => view.visible(), slices: work.slices() };
  addFeedGauges(registry, () => gauged);
  return registry;
}
