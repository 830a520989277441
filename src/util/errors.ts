/** A setting that only the operator can put right. Its message names the cause and the fix; retrying cannot help. */
export class ConfigError extends Error {}

/** One line about what went wrong, for a log or a status. */
export function describeError(error: unknown): string {
  // A refused connection to a name with several addresses is an AggregateError without a message.
  if (error instanceof AggregateError && error.message === "") return describeError(error.errors[0]);
  // JSON.parse quotes its input, which may be a job's environment.
  if (error instanceof SyntaxError) return "the answer is not valid JSON";
  if (!(error instanceof Error)) return String(error);
  if ("issues" in error && Array.isArray(error.issues)) {
    const [issue] = error.issues as { path: PropertyKey[]; message: string }[];
    return `unexpected shape at ${issue?.path.join(".") || "the top"}: ${issue?.message}`;
  }
  return error.message.trim().split("\n", 1)[0] ?? "";
}
