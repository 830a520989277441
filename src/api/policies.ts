import type { FastifyInstance } from "fastify";
import type { PolicyContext } from "./policies/context.ts";
import { denialRoutes } from "./policies/denial-routes.ts";
import { explainRoute } from "./policies/explain-route.ts";
import { listRoutes } from "./policies/list-routes.ts";
import { previewRoute } from "./policies/preview-route.ts";
import { reportRoutes } from "./policies/report-routes.ts";
import { rulesRoutes } from "./policies/rules-routes.ts";
import { startRoute } from "./policies/start-route.ts";

/** Every route of network policy. Without `--policies` they are there too, and say so. */
export function policyRoutes(app: FastifyInstance, context: PolicyContext): void {
  for (const addRoutes of [rulesRoutes, reportRoutes, listRoutes, startRoute, previewRoute, explainRoute, denialRoutes])
    addRoutes(app, context);
}
