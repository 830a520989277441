import type { AllocationNet } from "../model/agent-report.ts";
import { compact, NONE } from "../model/intern.ts";
import { microseconds } from "../model/task-run.ts";
import { type Evidence, type Placement, runOf, type Sighting, type TaskSighting } from "./evidence.ts";

/**
 * Takes in what an agent says of an allocation; `net` is undefined when it says nothing. Silence is no evidence: an
 * agent that has restarted, or lost a probe, takes nothing away. Only a newer sighting or Nomad does that.
 */
export function withSighting(evidence: Evidence, net: AllocationNet | undefined, watched: boolean): Evidence {
  const { placement } = evidence;
  const old = evidence.sighting ?? { watched, interfaces: null, tasks: NONE };
  if (net === undefined) return { ...evidence, sighting: { ...old, watched } };

  const seen = net.tasks.map(({ name, startedAt, driverNetwork, interfaces }): TaskSighting => {
    const startedUs = microseconds(startedAt);
    const sameRun = old.tasks.find((task) => task.task === name && task.startedUs === startedUs);
    return {
      task: name,
      startedUs,
      driverIp: driverNetwork?.ip ?? null,
      interfaces: interfaces ?? sameRun?.interfaces ?? null,
    };
  });
  const unmentioned = old.tasks.filter(({ task }) => !net.tasks.some(({ name }) => name === task));

  // A look at the namespace from before CNI had finished can reach us after Nomad's report of the result.
  const tooEarly =
    old.interfaces === null &&
    net.tasks.length === 0 &&
    (watched || placement.state === "starting") &&
    !includesAll(net.interfaces, placement.ips);
  const interfaces = (tooEarly ? null : net.interfaces) ?? old.interfaces;
  return { ...evidence, sighting: { watched, interfaces, tasks: compact([...seen, ...unmentioned]) } };
}

/** The sighting under Nomad's newer word: a view of the namespace lapses when Nomad reports an address that it lacks. */
export function sightingUnder(placement: Placement, { sighting, placement: previous }: Evidence): Sighting | null {
  const newIps = placement.ips.filter((ip) => !previous.ips.includes(ip));
  return sighting === null || includesAll(sighting.interfaces, newIps) ? sighting : { ...sighting, interfaces: null };
}

/** Whether the run that the agent saw has not ended, as far as Nomad knows. */
export function isCurrent(sighting: TaskSighting, placement: Placement): boolean {
  return sighting.startedUs > runOf(placement, sighting.task).endedUs;
}

function includesAll(interfaces: Sighting["interfaces"], ips: readonly string[]): boolean {
  return ips.every((ip) => interfaces?.some(({ addresses }) => addresses.includes(ip)));
}
