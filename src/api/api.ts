import swagger from "@fastify/swagger";
import type { FastifyInstance } from "fastify";
import { jsonSchemaTransform, jsonSchemaTransformObject } from "fastify-type-provider-zod";
import { addressesRoute } from "./addresses.ts";
import { allocationRoutes } from "./allocation.ts";
import { allocationsRoute } from "./allocations.ts";
import type { ApiContext } from "./context.ts";
import { eventsRoute } from "./events.ts";
import { historyRoute } from "./history.ts";
import { nodesRoute } from "./nodes.ts";
import { pageRoutes } from "./page.ts";
import { policyRoutes } from "./policies.ts";
import { prometheusRoute } from "./prometheus.ts";
import { addRequestHooks, type Common } from "./request/hooks.ts";
import { selectorCheckRoute } from "./selector-check.ts";
import { statusRoutes } from "./status.ts";
import { traefikRoute } from "./traefik.ts";

const ROUTES: ((app: FastifyInstance, context: ApiContext) => void)[] = [
  allocationsRoute,
  allocationRoutes,
  addressesRoute,
  nodesRoute,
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
export async function addApi(app: FastifyInstance, context: ApiContext & Common): Promise<void> {
  addRequestHooks(app, context);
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

/** Answers may gain fields, so none is described as closed. No body uses a named schema, so the `…Input` twins go. */
function describeOpenly(key: string, value: unknown): unknown {
  return (key === "additionalProperties" && value === false) || key.endsWith("Input") ? undefined : value;
}
