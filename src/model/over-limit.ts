// The page runs this too, so it uses no package.

/** The limits that a job can be past: see limits.ts. */
export const OVER_LIMITS = ["meta", "names", "ports", "services", "tags", "tasks"] as const;
export type OverLimit = (typeof OVER_LIMITS)[number];

/** Whether a record has all that a policy may depend on. Services and their tags are not among that. */
export function isWholeForPolicy({ overLimit = [] }: { overLimit?: OverLimit[] | undefined }): boolean {
  return overLimit.every((each) => each === "services" || each === "tags");
}
