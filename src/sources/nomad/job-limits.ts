import type { GroupSpec } from "../../evidence/evidence.ts";
import { intern } from "../../model/intern.ts";
import { firstWithin, isCut, LIMITS } from "../../model/limits.ts";
import type { OverLimit } from "../../model/over-limit.ts";
import { compareText } from "../../model/record.ts";

/** Leaves out of a group what is past its limits, and names those limits. */
export function withinLimits(spec: GroupSpec): GroupSpec {
  // The shortest are kept, which are those that selectors use. Nomad gives the keys in a new order each time.
  const sizeOf = (entry: string[]): number => entry.reduce((sum, text) => sum + text.length, 0);
  const allMeta = Object.entries(spec.meta ?? {}).sort((a, b) => sizeOf(a) - sizeOf(b) || compareText(a[0], b[0]));
  const meta = firstWithin(allMeta, LIMITS.meta, sizeOf).sort(([a], [b]) => compareText(a, b));
  const tasks = firstWithin(spec.tasks.slice(0, LIMITS.tasks), 2 * LIMITS.portLabels, ({ ports = [], portMap = {} }) =>
    sizeOf([...ports, ...Object.keys(portMap)]),
  );
  const services = firstWithin(spec.services.slice(0, LIMITS.services), LIMITS.checks, ({ checks = 0 }) => checks);

  const overLimit: OverLimit[] = [];
  if (meta.length < allMeta.length) overLimit.push("meta");
  if ([spec.parentJob, spec.network, ...tasks.map(({ name }) => name)].some(isCut)) overLimit.push("names");
  if (services.length < spec.services.length || services.some(({ name }) => isCut(name))) overLimit.push("services");
  if (tasks.length < spec.tasks.length) overLimit.push("tasks");
  return {
    ...spec,
    meta: intern(Object.fromEntries(meta)),
    tasks,
    services,
    ...(overLimit.length > 0 && { overLimit }),
  };
}
