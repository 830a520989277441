import { z } from "zod";

// `POST /v1/node/:id/rules` is answered with a stream of JSON lines, for as long as the agent stays. An update is some
// changes to sets, and then an index. The agent applies it whole or not at all.

/** While nothing changes, an update without changes comes this often. The agent answers each with a report. */
export const HEARTBEAT_MS = 8_000;

/** What the agent holds already. A set comes as differences if the service knows this version of it, and else whole. */
export const subscriptionSchema = z.compile(
  z.object({
    index: z.number().nullable(),
    versions: z.array(z.tuple([z.string(), z.string()])).describe("Each set's key and version"),
  }),
);

const texts = z.array(z.string());

const setChangeSchema = z.object({
  set: z.string(),
  /** Starts from an empty set. */
  whole: z.literal(true).optional(),
  remove: texts.optional(),
  add: texts.optional(),
  /** It follows from the content alone, so it is the same on every replica. Null: the node needs the set no more. */
  version: z.string().nullable(),
});

const updateEndSchema = z.object({
  index: z.number(),
  stale: z.boolean(),
  /** Since the agent's last index, some allocation may have left a class and still run. */
  reclassified: z.literal(true).optional(),
});

export const streamLineSchema = z.union([setChangeSchema, updateEndSchema]);

/** The answer of `GET /v1/node/:id/confirmations`. */
export const confirmationsSchema = z.object({
  behind: texts
    .nullable()
    .describe("The tags of the nodes that may not enforce the rules of that index. Null: ask with a later index"),
});

/** The answer of `POST /v1/node/:id/start`. */
export const startAnswerSchema = z.object({
  missing: z.string().nullable().describe("What the rules still lacked when the wait ended. Null: they are in force"),
});

export type StartAnswer = z.infer<typeof startAnswerSchema>;
export type Subscription = z.infer<typeof subscriptionSchema>;
export type SetChange = z.infer<typeof setChangeSchema>;
export type UpdateEnd = z.infer<typeof updateEndSchema>;
export type Confirmations = z.infer<typeof confirmationsSchema>;
