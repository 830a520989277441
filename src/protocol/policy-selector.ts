import { matchesParts } from "../util/glob.ts";

// The gate loads this file at every start of an allocation, so it imports no package.

/** Whom a policy names. Different keys mean and; a list means or; `*` in a value stands for any text. */
export interface PolicySelector {
  namespace: string | string[];
  job?: string[] | undefined;
  group?: string[] | undefined;
  meta?: Record<string, string[]> | undefined;
  /** It matches none of those that one of these matches. */
  except?: PolicySelector[] | undefined;
}

/** What is known of an allocation before it starts. */
export interface Workload {
  namespace: string;
  job: string;
  parentJob: string | null;
  group: string;
  meta: Record<string, string>;
}

/** A dispatched or periodic job also answers to its parent's ID. A `meta` key that is absent matches not even `*`. */
export function selects(selector: PolicySelector, workload: Workload): boolean {
  const { namespace, job, group, meta = {}, except = [] } = selector;
  return (
    isAnyOf([namespace].flat(), workload.namespace) &&
    (isAnyOf(job, workload.job) || (workload.parentJob !== null && isAnyOf(job, workload.parentJob))) &&
    isAnyOf(group, workload.group) &&
    hasMeta(workload.meta, meta) &&
    !except.some((each) => selects(each, workload))
  );
}

export function hasMeta(meta: Record<string, string>, wanted: Record<string, string[]>): boolean {
  return Object.entries(wanted).every(([key, values]) => Object.hasOwn(meta, key) && isAnyOf(values, meta[key] ?? ""));
}

export function isAnyOf(patterns: string[] | undefined, value: string): boolean {
  return patterns?.some((pattern) => matchesParts(pattern.split("*"), value)) ?? true;
}
