import type { FastifyInstance } from "fastify";
import { agentRoutes } from "./policies/agent-routes.ts";
import { denialRoutes } from "./policies/denial-routes.ts";
import { explainRoute } from "./policies/explain-route.ts";
import { listRoutes } from "./policies/list-routes.ts";
import { previewRoute } from "./policies/preview-route.ts";
import type { PolicyContext } from "./policies/state.ts";

/** Every route of network policy. Without `--policies` they are there too, and say so. */
export function policyRoutes(app: FastifyInstance, context: PolicyContext): void {
  for (const addRoutes of [agentRoutes, listRoutes, previewRoute, explainRoute, denialRoutes]) addRoutes(app, context);
}
