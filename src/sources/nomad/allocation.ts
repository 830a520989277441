import { z } from "zod";
import { cutName } from "../../model/limits.ts";

/** A name that a job's author chooses. */
export const nameSchema = z.string().transform((text) => cutName(text));

/** What the list, the stream and a full read all have. */
export const headSchema = z.compile(
  z.object({
    ID: z.string().min(1),
    Namespace: z.string(),
    JobID: nameSchema,
    NodeID: z.string(),
    ModifyIndex: z.number(),
    ClientStatus: z.string().nullish(),
  }),
);

export type Head = z.infer<typeof headSchema>;

const textIfAny = z.string().nullable().catch(null);

/** A row of a list. Only its ID must be sound: a row that is odd in any other way has its allocation read in full. */
export const stubSchema = z.compile(
  z.object({
    ID: z.string().min(1),
    Namespace: textIfAny,
    JobID: nameSchema.nullable().catch(null),
    TaskGroup: nameSchema.nullable().catch(null),
    NodeID: textIfAny,
    NodeName: textIfAny,
    EvalID: textIfAny,
    ClientStatus: textIfAny,
    ModifyIndex: z.number().catch(0),
    JobVersion: z.number().nullable().catch(null),
  }),
);

export type Stub = z.infer<typeof stubSchema>;

/**
 * Whether the allocation's outcome is known. Nomad says so as soon as a main task has failed, while a poststop task or
 * a sidecar may still run and use the address. One that was merely told to stop has no outcome yet.
 */
export function hasOutcome({ ClientStatus }: Pick<Head, "ClientStatus">): boolean {
  return ClientStatus === "complete" || ClientStatus === "failed";
}

const tasksSchema = z.object({ TaskStates: z.record(z.string(), z.object({ State: z.string() })) });

/** Of a full allocation or an event's. */
export function hasLiveTask(json: unknown): boolean {
  return Object.values(tasksSchema.safeParse(json).data?.TaskStates ?? {}).some(({ State }) => State !== "dead");
}

/** `hasOutcome` and `hasLiveTask` together, as a filter for Nomad's list. */
export const LINGERING_FILTER =
  '(ClientStatus == "complete" or ClientStatus == "failed") and (any TaskStates as _, task { task.State != "dead" })';

/** Leaves out what is over, which on most clusters is nine rows in ten. */
export const LIVE_FILTER = `(ClientStatus != "complete" and ClientStatus != "failed" and ClientStatus != "lost") or (${LINGERING_FILTER})`;
