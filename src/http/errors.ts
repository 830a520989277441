import { z } from "zod";

/** An answer of `{error: {code, message}}` with this status. */
export class HttpError extends Error {
  constructor(
    readonly status: number,
    readonly code: string,
    message: string,
    /** More fields of `error`. */
    readonly details?: { acceptsNomadTokens: true },
  ) {
    super(message);
  }
}

export const errorSchema = z
  .object({
    error: z.object({
      code: z.string(),
      message: z.string(),
      acceptsNomadTokens: z.literal(true).optional().describe("In a 401: a Nomad token may be sent"),
    }),
  })
  .meta({ id: "Error" });

export type ErrorAnswer = z.infer<typeof errorSchema>;
