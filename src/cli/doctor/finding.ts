import type { Finding } from "../../model/finding.ts";
import { describeError } from "../../util/errors.ts";

export function finding(check: string, result: Finding["result"], detail: string, fix: string | null = null): Finding {
  return { check, result, detail, fix };
}

/** Runs a check, for which any error is a failure. */
export async function attempt(check: string, fix: string, work: () => Promise<string | Finding>): Promise<Finding> {
  try {
    const outcome = await work();
    return typeof outcome === "string" ? finding(check, "ok", outcome) : outcome;
  } catch (error) {
    return finding(check, "fail", describeError(error), fix);
  }
}
