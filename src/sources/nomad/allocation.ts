import { z } from "zod";

const text = z.string().nullish();
const number = z.number().nullish();

/** What the list, the stream and a full read all have. */
export const headSchema = z.object({
  ID: z.string().min(1),
  Namespace: z.string(),
  JobID: z.string(),
  NodeID: z.string(),
  ModifyIndex: z.number(),
  ClientStatus: text,
});

export const stubSchema = headSchema.extend({ JobVersion: number });

export type Head = z.infer<typeof headSchema>;
export type Stub = z.infer<typeof stubSchema>;

/** Only the client's word, or `lost`, ends an allocation: one that was merely told to stop still holds its address. */
export function hasEnded({ ClientStatus }: Head): boolean {
  return ClientStatus === "complete" || ClientStatus === "failed" || ClientStatus === "lost";
}
