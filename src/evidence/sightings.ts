import { NONE } from "../model/intern.ts";
import { microseconds } from "../model/task-run.ts";
import type { AllocationNet } from "../protocol/agent-report.ts";
import { type Evidence, type Placement, runOf, type Sighting, type TaskSighting } from "./evidence.ts";

/**
 * Takes in what an agent says of an allocation; `net` is undefined when it says nothing. Silence is no evidence: an
 * agent that has restarted, or lost a probe, takes nothing away. Only a newer sighting or Nomad does that.
 */
export function withSighting(evidence: Evidence, net: AllocationNet | undefined, watched: boolean): Evidence {
  const { placement } = evidence;
  const old: Sighting = evidence.sighting ?? { watched, interfaces: null, tasks: NONE };
  if (net === undefined) return { ...evidence, sighting: { ...old, watched } };

  const seen = net.tasks.map(({ name, startedAt, driverNetwork, interfaces, joins, onHost }): TaskSighting => {
    const startedUs = microseconds(startedAt);
    const sameRun = old.tasks.find((task) => task.task === name && task.startedUs === startedUs);
    return {
      task: name,
      startedUs,
      driverIp: driverNetwork?.ip ?? null,
      interfaces: interfaces ?? sameRun?.interfaces ?? null,
      ...(joins !== undefined && { joins }),
      ...(onHost && { onHost }),
    };
  });
  const unmentioned = old.tasks.filter(({ task }) => !net.tasks.some(({ name }) => name === task));

  // A look at the namespace from before CNI had finished, or from before the node restarted, can reach us after
  // Nomad's report of the result. Only a task that still runs shows that the look is newer.
  const tooEarly =
    old.interfaces === null &&
    !seen.some(({ task, startedUs }) => startedUs > runOf(placement, task).endedUs) &&
    (watched || placement.state === "starting") &&
    !accountsFor(net, placement.ips);
  // The agent may have found the namespace empty before it heard of the sandbox, and that view must not stand.
  const { interfaces, duplicates } = (tooEarly || net.interfaces === null) && !net.sandboxed ? old : net;
  const tasks = [...seen, ...unmentioned];
  return {
    ...evidence,
    sighting: sightingWith({
      watched,
      interfaces,
      tasks,
      duplicates,
      checks: old.checks,
    }),
  };
}

/** An undefined field would make it differ from its stored copy, and a new writer would store them all again. */
function sightingWith({ watched, interfaces, tasks, duplicates, checks }: Sighting): Sighting {
  const sighting: Sighting =
    checks === undefined ? { watched, interfaces, tasks } : { watched, interfaces, tasks, checks };
  if (duplicates !== undefined) sighting.duplicates = duplicates;
  return sighting;
}

/** Takes in the results of an allocation's checks; undefined from an agent that answers, but does not see them. */
export function withChecks(evidence: Evidence, checks: Sighting["checks"]): Evidence {
  if (evidence.sighting === null || evidence.sighting.checks === checks) return evidence;
  const { watched, interfaces, tasks, duplicates } = evidence.sighting;
  return { ...evidence, sighting: sightingWith({ watched, interfaces, tasks, duplicates, checks }) };
}

/** The sighting under Nomad's newer word: a view of the namespace lapses when Nomad reports an address that it lacks. */
export function sightingUnder(placement: Placement, { sighting, placement: previous }: Evidence): Sighting | null {
  // Tasks start after CNI has finished, so a view with a task in it is newer than Nomad's first report of the result.
  if (sighting === null || (previous.ips.length === 0 && sighting.tasks.length > 0)) return sighting;
  const newIps = placement.ips.filter((ip) => !previous.ips.includes(ip));
  return accountsFor(sighting, newIps) ? sighting : { ...sighting, interfaces: null };
}

/** What the agent saw of a task, unless Nomad knows that this run has ended. */
export function sightingOf({ sighting, placement }: Evidence, task: string): TaskSighting | undefined {
  return sighting?.tasks.find((seen) => seen.task === task && seen.startedUs > runOf(placement, task).endedUs);
}

/** Whether the agent has seen each of these addresses in the namespace, be it held or refused. */
function accountsFor(
  { interfaces, duplicates }: Pick<Sighting, "interfaces" | "duplicates">,
  ips: readonly string[],
): boolean {
  return ips.every((ip) => duplicates?.includes(ip) || interfaces?.some(({ addresses }) => addresses.includes(ip)));
}
