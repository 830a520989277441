import { z } from "zod";

const MAX_LENGTH = 512;

export const nameParameter = z
  .string("must be given once")
  .min(1, "is empty")
  .max(MAX_LENGTH, `is longer than ${MAX_LENGTH} characters`);

export const nodeParams = z.object({ id: z.string().min(1).max(64).describe("The node's whole ID") });
export type NodeParams = z.infer<typeof nodeParams>;
