import { z } from "zod";
import { type Allocation, addressSchema, allocationSchema } from "./record.ts";

const eventSchema = z
  .object({
    type: z.enum(["added", "changed", "removed"]),
    id: z.string(),
    before: allocationSchema.nullable(),
    after: allocationSchema.nullable(),
    gained: z.array(addressSchema),
    released: z.array(addressSchema),
  })
  .meta({ id: "AllocationEvent" });

export const messageSchema = z
  .object({
    type: z.enum(["batch", "heartbeat", "reset"]),
    index: z.number(),
    prevIndex: z.number().nullable().describe("If this is not your index, catch up or take a new snapshot"),
    time: z.string(),
    stale: z.boolean(),
    events: z.array(eventSchema),
  })
  .meta({ id: "Message" });

export type AllocationEvent = z.infer<typeof eventSchema>;
export type Message = z.infer<typeof messageSchema>;
export interface Batch extends Message {
  type: "batch";
  prevIndex: number;
}

export interface Snapshot {
  index: number;
  stale: boolean;
  allocations: Allocation[];
}

export const HEARTBEAT_MS = 5_000;

export function heartbeat(index: number, stale: boolean, nowMs = Date.now()): Message {
  return { type: "heartbeat", index, prevIndex: index, time: new Date(nowMs).toISOString(), stale, events: [] };
}

export function reset(index: number, stale: boolean, nowMs = Date.now()): Message {
  return { ...heartbeat(index, stale, nowMs), type: "reset", prevIndex: null };
}

/**
 * The clock and the random step keep an index from before a wipe, a restart in memory or a Redis failover from being
 * mistaken for a new one. An index is therefore never below the time of its batch in microseconds.
 */
export function nextIndex(highestSeen: number, nowMs = Date.now()): number {
  return Math.max(highestSeen, nowMs * 1000) + 1 + Math.floor(Math.random() * 1000);
}
