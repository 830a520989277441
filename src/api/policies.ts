import type { FastifyInstance } from "fastify";
import type { ApiContext } from "./context.ts";
import { denialRoutes } from "./policies/denial-routes.ts";
import { explainRoute } from "./policies/explain-route.ts";
import { listRoutes } from "./policies/list-routes.ts";
import { matrixRoute } from "./policies/matrix-route.ts";
import { previewRoutes } from "./policies/preview-route.ts";
import { reportRoutes } from "./policies/report-routes.ts";
import { rulesRoutes } from "./policies/rules-routes.ts";
import { startRoute } from "./policies/start-route.ts";
import { versionRoutes } from "./policies/version-routes.ts";

/** Every route of network policy. Without `--policies` they are there too, and say so. */
export function policyRoutes(app: FastifyInstance, context: ApiContext): void {
  const forAgents = [rulesRoutes, reportRoutes, startRoute];
  const forPeople = [listRoutes, versionRoutes, previewRoutes, matrixRoute, explainRoute, denialRoutes];
  for (const addRoutes of [...forAgents, ...forPeople]) addRoutes(app, context);
}
