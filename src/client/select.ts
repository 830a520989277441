import { type SelectorQuery, selectorSchema } from "../model/selector.ts";
import { ConfigError } from "../util/errors.ts";

/** Checks a selector. `origin` names it in errors. */
export function parseSelector(given: object, origin: string): SelectorQuery {
  // `{ job: process.env.JOB }` must not select every job.
  const unset = Object.entries(given).find(([, value]) => value === undefined);
  if (unset !== undefined) throw new ConfigError(`${origin}: ${unset[0]} is undefined; leave it out to select all`);
  const { data, error } = selectorSchema.safeParse(given);
  if (data !== undefined) return data;
  const issue = error.issues.find(({ code }) => code === "unrecognized_keys") ?? error.issues[0];
  if (issue?.code !== "unrecognized_keys") {
    throw new ConfigError(`${origin}: ${String(issue?.path[0] ?? "it")} ${issue?.message}`);
  }
  const keys = [...Object.keys(selectorSchema.shape), "meta.KEY"].join(", ");
  throw new ConfigError(`${origin}: ${JSON.stringify(issue.keys[0])} is not one of ${keys}`);
}
