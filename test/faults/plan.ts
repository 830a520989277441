import * as agent from "./agent-faults.ts";
import * as consul from "./consul-faults.ts";
import * as host from "./host-faults.ts";
import * as item from "./item-faults.ts";
import * as nomad from "./nomad-faults.ts";
import * as redis from "./redis-faults.ts";
import * as replica from "./replica-faults.ts";
import type { Fault } from "./run.ts";
import { type Random, seeded } from "./workload.ts";

// Which faults a run has, and in which order. Each round is the faults that are in force at one time.

const of = (group: object) => Object.values(group).flat() as Fault[];

export const FAULTS = [replica, redis, nomad, consul, agent, item, host].flatMap(of);

/** Two faults of one part would only undo each other's set-up. */
const PARTS = [of(consul), of(agent), of(nomad), host.clockJumps, [host.slowReaders]];

/** These last until they are mended, and leave the replicas able to follow Nomad. So another can come on top. */
const LASTING = [
  ...[consul.consulDown, consul.consulSlow, consul.consulGarbage, consul.consulHidingNodes],
  ...of(agent),
  ...[nomad.streamCut, host.slowReaders, ...host.clockJumps],
] as Fault[];

/**
 * These need Consul and the agents to answer: to check that all else stays fresh, or because they lose Redis's evidence
 * together with the writer's, which is a known limit while a source is away.
 */
const NEED_SOURCES = [...of(item), nomad.snapshotRestored, redis.unrepairable, ...redis.failovers];

function goTogether(lasting: Fault, other: Fault) {
  if (PARTS.some((part) => part.includes(lasting) && part.includes(other))) return false;
  return !(lasting.stale && NEED_SOURCES.includes(other));
}

function shuffled(faults: Fault[], random: Random) {
  return faults
    .map((fault) => ({ fault, key: random.fraction() }))
    .sort((a, b) => a.key - b.key)
    .map(({ fault }) => fault);
}

export function oneByOne(faults: Fault[], seed: number): Fault[][] {
  return shuffled(faults, seeded(seed)).map((fault) => [fault]);
}

/** Goes through the faults again and again, each on top of a lasting one. */
export function inPairs(faults: Fault[], pairs: number, seed: number): Fault[][] {
  const random = seeded(seed);
  const seconds: Fault[] = [];
  while (seconds.length < pairs) seconds.push(...shuffled(faults, random));
  return seconds
    .slice(0, pairs)
    .map((other) => [random.pick(LASTING.filter((each) => goTogether(each, other))), other]);
}
