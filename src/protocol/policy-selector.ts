import { matchesParts } from "../util/glob.ts";

// The CNI gate loads this file at every start of an allocation, so it imports no package.

/** Whom a policy names. Different keys mean and; a list means or; `*` in a value stands for any text. */
export interface PolicySelector {
  namespace: string | string[];
  job?: string[] | undefined;
  group?: string[] | undefined;
  meta?: Record<string, string[]> | undefined;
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
export function selects({ namespace, job, group, meta = {} }: PolicySelector, workload: Workload): boolean {
  return (
    isAnyOf([namespace].flat(), workload.namespace) &&
    (isAnyOf(job, workload.job) || (workload.parentJob !== null && isAnyOf(job, workload.parentJob))) &&
    isAnyOf(group, workload.group) &&
    Object.entries(meta).every(
      ([key, values]) => Object.hasOwn(workload.meta, key) && isAnyOf(values, workload.meta[key] ?? ""),
    )
  );
}

function isAnyOf(patterns: string[] | undefined, value: string): boolean {
  return patterns?.some((pattern) => matchesParts(pattern.split("*"), value)) ?? true;
}
