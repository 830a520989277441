import type { FastifyInstance } from "fastify";
import { z } from "zod";
import type { VersionHead } from "../../history/policy-versions.ts";
import { errorSchema, HttpError } from "../../http/errors.ts";
import { policyKey } from "../../policy/policy.ts";
import {
  type CurrentVersion,
  currentVersionSchema,
  type LogEntry,
  type PolicyLog,
  policyLogSchema,
} from "../../policy/versions.ts";
import type { ApiContext } from "../context.ts";
import { fromHistory } from "../history.ts";
import { enabled, known } from "./context.ts";
import { nameParameter } from "./parameters.ts";

/** A page ends once it has this many characters. */
const MAX_PAGE_SIZE = 2 ** 20;

const textQuery = z.strictObject({ namespace: nameParameter.default("default"), name: nameParameter });

const logQuery = z.strictObject({
  namespace: nameParameter.describe("Only this namespace's policies").optional(),
  name: nameParameter.describe("Only the policies of this name").optional(),
  limit: z.coerce.number().int().min(1).max(1_000).default(100).describe("The most versions on a page"),
  before: z
    .string()
    .regex(/^\d{13}$/, "must be the `next` of an earlier page")
    .describe("The `next` of the page before")
    .optional(),
});

const text = {
  summary: "One policy's text, as the service has last read it",
  querystring: textQuery,
  response: { 200: currentVersionSchema, default: errorSchema },
};

const log = {
  summary: "Each version of each policy, and each deletion, for as long as the history is kept",
  querystring: logQuery,
  response: { 200: policyLogSchema, default: errorSchema },
};

export function versionRoutes(app: FastifyInstance, { policies, history }: ApiContext): void {
  app.get<{ Querystring: z.infer<typeof textQuery> }>(
    "/v1/policies/text",
    { schema: text, config: { costly: true } },
    async ({ view, query }): Promise<CurrentVersion> => {
      view.requireNamespace(query.namespace);
      const row = (await known(policies)).rows.get(policyKey(query));
      if (row === undefined) return { policy: null };
      const { namespace, name, modifyIndex, mistakes, written } = row;
      if (written !== undefined) return { policy: { namespace, name, modifyIndex, mistakes, ...written } };
      throw new HttpError(503, "unread", "this policy's Variable has not been read; `allocwatch policy list` says why");
    },
  );

  app.get<{ Querystring: z.infer<typeof logQuery> }>(
    "/v1/policies/log",
    { schema: log, config: { costly: true } },
    async ({ view, work, query: { namespace, name, limit, before } }): Promise<PolicyLog> => {
      if (namespace !== undefined) view.requireNamespace(namespace);
      enabled(policies);
      return fromHistory(history, view, async (store) => {
        const heads: VersionHead[] = [];
        let cutMs = 0;
        for await (const page of store.policies.heads()) {
          for (const head of page) {
            if (!view.seesNamespace(head.namespace) || head.namespace !== (namespace ?? head.namespace)) continue;
            cutMs = Math.max(cutMs, head.cutMs ?? 0);
            if (head.name === (name ?? head.name) && (before === undefined || head.id < before)) heads.push(head);
          }
          await work.turn();
        }

        let room = MAX_PAGE_SIZE;
        const page: VersionHead[] = [];
        while (heads.length > 0 && page.length < limit && room > 0) {
          const head = heads.pop() as VersionHead;
          page.push(head);
          room -= head.size;
        }
        const versions = page.map(async ({ id, namespace, name, modifyIndex }): Promise<LogEntry[]> => {
          const body = await store.policies.body(id);
          return body === null ? [] : [{ id, namespace, name, modifyIndex, ...body }];
        });
        return {
          versions: (await Promise.all(versions)).flat(),
          next: heads.length > 0 ? (page.at(-1)?.id ?? null) : null,
          cutAt: cutMs === 0 ? null : new Date(cutMs).toISOString(),
        };
      });
    },
  );
}
