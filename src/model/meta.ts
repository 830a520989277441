import { matchesParts } from "../util/glob.ts";

/** Whether a key of a job's meta goes into records, given the patterns of `serve --meta`. */
export function publishesMeta(patterns: readonly string[], key: string): boolean {
  return patterns.some((pattern) => matchesParts(pattern.split("*"), key));
}
