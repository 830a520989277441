import type { FastifyInstance } from "fastify";
import { z } from "zod";
import { unguarded } from "../../controller/denials/denials.ts";
import { merge } from "../../controller/denials/merge.ts";
import { REPORTS, type SharedReport } from "../../controller/reports.ts";
import { errorSchema, HttpError } from "../../http/errors.ts";
import { agentReportSchema, OBSERVED } from "../../protocol/agent-report.ts";
import {
  type EnforcementReport,
  enforcementReportSchema,
  type Receipt,
  receiptSchema,
} from "../../protocol/enforcement-report.ts";
import { describeError } from "../../util/errors.ts";
import { enabled, or503, type PolicyContext } from "./context.ts";
import { type NodeParams, nodeParams } from "./parameters.ts";

/** Room for the policies that an agent hands back, or for what it sees of several thousand allocations. */
const MAX_REPORT_BYTES = 16 * 2 ** 20;

const enforcement = {
  summary: "For agents: report what a node enforces, and what it has denied",
  params: nodeParams,
  body: enforcementReportSchema,
  response: { 200: receiptSchema, default: errorSchema },
};

const observed = {
  summary: "For agents: report what a node's probes see",
  params: nodeParams,
  // The writer gets even one that cannot be read, so that `/v1/status` can name its agent.
  body: z.looseObject({}),
  response: { 200: z.object({}), default: errorSchema },
};

/** What an enforcing agent tells the service. */
export function reportRoutes(app: FastifyInstance, { policies }: PolicyContext): void {
  const options = { bodyLimit: MAX_REPORT_BYTES, config: { agents: true } };

  app.put<{ Params: NodeParams; Body: EnforcementReport }>(
    "/v1/node/:id/enforcement",
    { ...options, schema: enforcement },
    async ({ work, params: { id: nodeId }, body: { denials = [], batch, ...report } }): Promise<Receipt> => {
      const controller = enabled(policies);
      const { reports } = controller;
      const share = (value: SharedReport): Promise<void> => or503(reports.put(REPORTS.agent, nodeId, value));
      if (!report.enforcing) await or503(reports.put(OBSERVED, nodeId, null));
      // Before the policies are known nobody can be named, so the agent keeps its denials until then.
      if (denials.length === 0 || controller.unknown !== null) {
        await share(report);
        return { wanted: controller.wantedFrom(nodeId) };
      }
      const arrivedMs = Date.now();
      const earlier = await or503(controller.denials.read(nodeId));
      await work.turn();
      await controller.caughtUp();
      const merged = merge(controller.index, nodeId, earlier, { denials, batch }, arrivedMs);
      await Promise.all([
        share({ ...report, unguarded: unguarded(controller.index, nodeId, merged.added) }),
        or503(controller.denials.keep(nodeId, merged)),
      ]);
      return { wanted: controller.wantedFrom(nodeId), kept: true };
    },
  );

  app.put<{ Params: NodeParams }>(
    "/v1/node/:id/observed",
    // After a restart all agents send this at once. Each waits for a turn with its body unread, and so holds no memory.
    { ...options, schema: observed, preParsing: ({ work }) => work.turn() },
    async ({ params, body }) => {
      await or503(enabled(policies).reports.put(OBSERVED, params.id, body));
      // An agent repeats a report that was refused at once, and one that was taken only after a minute.
      const { error } = agentReportSchema.safeParse(body);
      if (error) throw new HttpError(400, "bad_parameter", `the report cannot be read: ${describeError(error)}`);
      return {};
    },
  );
}
