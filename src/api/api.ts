import swagger from "@fastify/swagger";
import type { FastifyInstance } from "fastify";
import { jsonSchemaTransform, jsonSchemaTransformObject } from "fastify-type-provider-zod";
import { allocationRoutes } from "./allocation.ts";
import { allocationsRoute } from "./allocations.ts";
import type { ApiContext } from "./context.ts";
import { eventsRoute } from "./events.ts";
import { pageRoutes } from "./page.ts";
import { prometheusRoute } from "./prometheus.ts";
import { Rights } from "./rights.ts";
import { selectorCheckRoute } from "./selector-check.ts";
import { statusRoutes } from "./status.ts";
import { View, type Viewed } from "./view.ts";

const ROUTES: ((app: FastifyInstance, context: ApiContext) => void)[] = [
  allocationsRoute,
  allocationRoutes,
  eventsRoute,
  prometheusRoute,
  selectorCheckRoute,
  statusRoutes,
  pageRoutes,
];

/** Adds the central service's routes to a server. */
export async function addApi(app: FastifyInstance, context: ApiContext & Viewed): Promise<void> {
  app.decorateRequest("view");
  app.addHook("onRequest", async (request, reply) => {
    request.view = new View(context, Rights.ALL, reply);
  });
  await app.register(swagger, {
    openapi: {
      openapi: "3.1.0",
      info: { title: "allocwatch", version: "1", description: "The real network addresses of Nomad allocations" },
      components: { securitySchemes: { token: { type: "http", scheme: "bearer" } } },
      security: [{}, { token: [] }],
      // The server has this route before the plugin can see it.
      paths: { "/healthz": { get: { summary: "Liveness", responses: { 200: { description: "Alive" } } } } },
    },
    transform: jsonSchemaTransform,
    transformObject: (document) => JSON.parse(JSON.stringify(jsonSchemaTransformObject(document), describeOpenly)),
  });
  for (const addRoutes of ROUTES) addRoutes(app, context);
  app.get("/openapi.json", { config: { open: true }, schema: { summary: "This document" } }, async () => app.swagger());
}

/** Answers may gain fields, so none is described as closed. And no route takes a body, so the `…Input` twins go. */
function describeOpenly(key: string, value: unknown): unknown {
  return (key === "additionalProperties" && value === false) || key.endsWith("Input") ? undefined : value;
}
