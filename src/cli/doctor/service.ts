import { Service, type ServiceOptions, UnauthorizedError } from "../../client/service.ts";
import type { Finding } from "../../model/finding.ts";
import type { Allocation } from "../../model/record.ts";
import type { Status } from "../../model/status.ts";
import { MultiMap } from "../../util/multimap.ts";
import { attempt, finding } from "./finding.ts";
import { judgePolicies } from "./policies.ts";

const DATA_DIR_FIX = "give serve a --data-dir of its own, on a disk that has room";
const CHECKS_FIX =
  "let serve reach Nomad's /v1/client/allocation/:id/checks, or run the allocwatch agent on their nodes";

/** `expected` is false when nobody has said where the service is: it may be still to start. */
export async function checkService(
  options: ServiceOptions,
  { expected, hasAgentToken }: { expected: boolean; hasAgentToken: boolean },
  signal: AbortSignal,
): Promise<Finding[]> {
  const service = new Service(options);
  const more: Finding[] = [];
  const outcome = await attempt(
    "service",
    "start `allocwatch serve`, or check ALLOCWATCH_ADDR and ALLOCWATCH_TOKEN",
    async () => {
      const status = await service.json<Status>({ route: "/v1/status", signal }).catch((error: unknown) => {
        // A node has only the agents' token, and that is as it should be.
        if (hasAgentToken && error instanceof UnauthorizedError && error.sent === null) return null;
        throw error;
      });
      if (status === null) return finding("service", "skip", "it answers, but tells more only with ALLOCWATCH_TOKEN");
      const { version, role, problem, sources, policies } = status;
      const fix = "follow the advice above, or else read the service's log";
      if (problem !== null) more.push(finding("service", "fail", problem, fix));
      if (status.historyProblem) more.push(finding("history", "warn", status.historyProblem, DATA_DIR_FIX));
      for (const { name, state, message } of sources) {
        if (state === "failing") more.push(finding("service", "fail", `${name}: ${message}`, fix));
      }
      more.push(...judgePolicies(policies));
      const { allocations, stale } = await service.snapshot({}, signal);
      more.push(...judgeRecords(allocations));
      const detail = `version ${version}, ${role}, ${allocations.length} allocations`;
      return stale ? finding("service", "warn", `${detail}, stale`) : detail;
    },
  ).finally(() => service.close());
  return [outcome.result === "fail" && !expected ? { ...outcome, result: "warn" } : outcome, ...more];
}

/** One warning for each kind of doubt about the records, with an example. */
function judgeRecords(allocations: Allocation[]): Finding[] {
  const warn = (check: string, [first, ...rest]: Iterable<Allocation>, trouble: string, fix?: string): Finding[] => {
    if (first === undefined) return [];
    const see = `see allocwatch status ${first.id.slice(0, 8)}`;
    const detail = `${rest.length + 1} of ${allocations.length} allocations ${trouble}`;
    return [finding(check, "warn", detail, fix === undefined ? see : `${fix}; ${see}`)];
  };
  const unobserved = allocations.filter(({ addressStatus }) => addressStatus === "unobserved");
  const conflicted = allocations.filter(({ addresses }) => addresses.some(({ conflict }) => conflict));
  const cut = allocations.filter(({ overLimit }) => overLimit !== undefined);
  const unchecked = new MultiMap<Allocation>();
  for (const record of allocations) {
    if (record.health === "unobserved" && record.ready) unchecked.add(record.unobservedReason ?? CHECKS_FIX, record);
  }
  return [
    ...warn("addresses", unobserved, "have a driver whose address no source sees"),
    ...warn("addresses", conflicted, "have an address that another has too"),
    ...warn("limits", cut, "are of a job that is too large for a record"),
    ...[...unchecked.keys()].flatMap((fix) =>
      warn("health", unchecked.get(fix), "count as ready, though no source sees their checks", fix),
    ),
  ];
}
