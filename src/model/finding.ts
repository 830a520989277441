import { z } from "zod";

/** The outcome of one of `doctor`'s checks. */
export const findingSchema = z.object({
  check: z.string(),
  result: z
    .enum(["ok", "warn", "fail", "skip"])
    .describe("`warn`: it works, but not as well as it could. `skip`: not set up, or it needs a check that failed"),
  detail: z.string(),
  fix: z.string().nullable().describe("What to change"),
});

export type Finding = z.infer<typeof findingSchema>;
