import swagger from "@fastify/swagger";
import type { FastifyInstance } from "fastify";
import { jsonSchemaTransform, jsonSchemaTransformObject } from "fastify-type-provider-zod";
import type { Callers } from "./access/callers.ts";
import { Grant } from "./access/grant.ts";
import { Rights } from "./access/rights.ts";
import { allocationRoutes } from "./allocation.ts";
import { allocationsRoute } from "./allocations.ts";
import type { ApiContext } from "./context.ts";
import { eventsRoute } from "./events.ts";
import { historyRoute } from "./history.ts";
import { pageRoutes } from "./page.ts";
import { policyRoutes } from "./policies.ts";
import { prometheusRoute } from "./prometheus.ts";
import { selectorCheckRoute } from "./selector-check.ts";
import { statusRoutes } from "./status.ts";
import { traefikRoute } from "./traefik.ts";
import { View, type Viewed } from "./view.ts";

const ROUTES: ((app: FastifyInstance, context: ApiContext) => void)[] = [
  allocationsRoute,
  allocationRoutes,
  eventsRoute,
  historyRoute,
  prometheusRoute,
  traefikRoute,
  selectorCheckRoute,
  policyRoutes,
  statusRoutes,
  pageRoutes,
];

/** Adds the central service's routes to a server. */
export async function addApi(
  app: FastifyInstance,
  context: ApiContext & Viewed & { callers?: Callers },
): Promise<void> {
  addViews(app, context, context.callers);
  await app.register(swagger, {
    openapi: {
      openapi: "3.1.0",
      info: { title: "allocwatch", version: "1", description: "The real network addresses of Nomad allocations" },
      components: {
        securitySchemes: {
          token: { type: "http", scheme: "bearer" },
          nomadToken: { type: "apiKey", in: "header", name: "X-Nomad-Token" },
        },
      },
      security: [{}, { token: [] }, { nomadToken: [] }],
      // The server has this route before the plugin can see it.
      paths: { "/healthz": { get: { summary: "Liveness", responses: { 200: { description: "Alive" } } } } },
    },
    transform: jsonSchemaTransform,
    transformObject: (document) => JSON.parse(JSON.stringify(jsonSchemaTransformObject(document), describeOpenly)),
  });
  for (const addRoutes of ROUTES) addRoutes(app, context);
  app.get("/openapi.json", { config: { open: true }, schema: { summary: "This document" } }, async () => app.swagger());
}

/** Gives every request its view before any route runs. Without `callers`, whoever the server lets in sees everything. */
function addViews(app: FastifyInstance, viewed: Viewed, callers: Callers | undefined): void {
  const everything = new Grant(Rights.ALL);
  const nothing = new Grant(Rights.NONE);
  app.decorateRequest("view");
  app.addHook("onRequest", async (request, reply) => {
    const open = request.routeOptions.config.open;
    const grant = open ? nothing : ((await callers?.admit(request.headers, request.ip)) ?? everything);
    request.view = new View(viewed, grant, reply);
  });
}

/** Answers may gain fields, so none is described as closed. No body uses a named schema, so the `…Input` twins go. */
function describeOpenly(key: string, value: unknown): unknown {
  return (key === "additionalProperties" && value === false) || key.endsWith("Input") ? undefined : value;
}
