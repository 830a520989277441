import { z } from "zod";
import { addressSchema, allocationSchema } from "./record.ts";

export const holdingSchema = z
  .object({
    ...addressSchema.pick({ ip: true, scope: true, conflict: true }).shape,
    allocation: z.object(
      allocationSchema.pick({
        id: true,
        name: true,
        namespace: true,
        job: true,
        parentJob: true,
        group: true,
        node: true,
      }).shape,
    ),
    from: z.string().describe("When the address was first published for this allocation"),
    to: z.string().nullable().describe("When it was released; null while it lasts"),
  })
  .meta({ id: "Holding" });

export const gapReasonSchema = z
  .enum(["unrecorded", "stale", "partial", "clock"])
  .describe(
    "`unrecorded`: before `since`. `stale`: Nomad, Redis or the writer was away. " +
      "`partial`: Consul, an agent or one allocation could not be read. `clock`: the writer's clock jumped",
  );

export const gapNodesSchema = z.array(z.object({ id: z.string(), name: z.string() }));

const gapSchema = z
  .object({
    from: z.string().nullable().describe("Null for all the time before `to`"),
    to: z.string().nullable().describe("Null while it lasts"),
    reason: gapReasonSchema,
    nodes: gapNodesSchema.optional().describe("The only nodes on which something could have been missed"),
  })
  .meta({ id: "Gap" });

export const historyPageSchema = z.object({
  holdings: z.array(holdingSchema),
  gaps: z.array(gapSchema).describe("Those that touch the time asked for. Every page has them all"),
  since: z.string().nullable().describe("How far back the history reaches; null if nothing is recorded yet"),
  next: z.string().nullable().describe("Give it as `after` for the next page; null on the last"),
});

/** One allocation having one address, from one time to another. */
export type Holding = z.infer<typeof holdingSchema>;
/** A time at which a holding could have been missed, or have begun or ended earlier than it says. */
export type Gap = z.infer<typeof gapSchema>;
export type HistoryPage = z.infer<typeof historyPageSchema>;

/** The selector keys that a holding can be matched against. */
export const HISTORY_KEYS = ["namespace", "job", "group", "node", "datacenter", "ip"] as const;

/** A source that fails elsewhere could hide a holder, but casts no doubt on one that was seen. */
export function castsDoubt({ reason }: Pick<Gap, "reason">, holders: readonly unknown[]): boolean {
  return reason !== "partial" || holders.length === 0;
}
