import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { isDeepStrictEqual } from "node:util";
import type { Allocwatch } from "../lab/allocwatch.ts";
import type { Lab } from "../lab/lab.ts";
import { until } from "../lab/until.ts";
import { type Cluster, type ClusterOptions, startCluster } from "./cluster.ts";
import { startConsumers } from "./consumers.ts";
import { readFacts } from "./facts.ts";
import { compare, type Effects, type Fact, type History, heldAtRest } from "./history.ts";
import { startTraffic, type Traffic } from "./traffic.ts";
import { KINDS, seeded, Workload } from "./workload.ts";

/** Consul's agents may take over a minute to register again. The service's own slow timer, at five, must not help. */
const REST_TIMEOUT_MS = 120_000;
/** Reading the facts costs Nomad a request an allocation. */
const REST_POLL_MS = 200;
const LARGE_JOB_BYTES = 200_000;

export interface Scene extends Cluster {
  workload: Workload;
  traffic: Traffic;
  /** Resolves once these replicas, or all, have answered `stale` during this fault. */
  seenStale(...replicas: Allocwatch[]): Promise<void>;
  /** Notes, under this name, how long `work` takes. */
  timed(figure: string, work: () => Promise<unknown>): Promise<void>;
}

export interface Fault extends Effects {
  name: string;
  /** The service gets over it unaided. Otherwise `stale` must last until it is mended. */
  passes?: boolean;
  needs?: keyof ClusterOptions;
  /** Whether this allocation's registrations may really go and come back. */
  reregisters?(fact: Fact, cluster: Cluster): boolean;
  /** Breaks something while jobs churn, and gives the function that mends it, if it takes one. */
  inject(scene: Scene): Promise<(() => unknown) | undefined>;
}

export type Figures = { fault: string; figure: string; ms: number }[];

/** What the faults of one round may do to the feed between them. */
function together(round: Fault[]): Effects & { name: string } {
  const effects = round.flatMap((fault) => Object.entries(fault).filter(([, value]) => value === true));
  return { ...Object.fromEntries(effects), name: round.map(({ name }) => name).join(" + ") };
}

/** Runs each round's faults, one on top of the other, and lets the cluster come to rest after each round. */
export async function runFaults(
  lab: Lab,
  rounds: Fault[][],
  seed: number,
  progress: (line: string) => void = () => {},
) {
  const needed = (option: Fault["needs"]) => rounds.flat().some(({ needs }) => needs === option);
  const cluster = await startCluster(lab, { sentinel: needed("sentinel"), impatient: needed("impatient") });
  const random = seeded(seed);
  const workload = new Workload(cluster.nomad, seeded(seed + 1));
  const phases: History["phases"] = [{ name: "start", facts: [] }];
  const phase = () => phases.length - 1;
  const consumers = startConsumers(cluster, phase);
  const traffic = await startTraffic(cluster, phase);
  const figures: Figures = [];
  /** What kept the run from going on. The history up to there is still judged. */
  let failure: unknown = null;

  async function timed(figure: string, work: () => Promise<unknown>) {
    const startedAt = performance.now();
    await work();
    figures.push({ fault: phases.at(-1)?.name ?? "", figure, ms: performance.now() - startedAt });
  }

  async function seenStale(...replicas: Allocwatch[]) {
    const isStale = (replica: Allocwatch) =>
      consumers.samples.get(replica)?.observations.some((seen) => seen.phase === phase() && seen.stale);
    const watched = replicas.length > 0 ? replicas : cluster.replicas;
    await timed("stale", () => until(() => watched.every(isStale), "the replicas to answer `stale`"));
  }

  /** Waits until the cluster has stopped changing and every consumer has caught up with it. */
  async function rest() {
    const current = phases.at(-1) as History["phases"][number];
    let previous: Fact[] = [];
    const atRest = async () => {
      await sleep(REST_POLL_MS);
      previous = current.facts;
      current.facts = await readFacts(cluster);
      const index = Number(await cluster.store.primary.admin.hget("{allocwatch}:meta", "index"));
      for (const recording of consumers.recordings) {
        const { name, observations, selective } = recording;
        const last = observations.at(-1);
        if (last?.phase !== phase() || last.stale || last.index !== index)
          throw new Error(`${name} is stale or behind`);
        const since = observations.findLastIndex(({ kind }) => kind === "snapshot");
        const held = heldAtRest({ ...recording, observations: observations.slice(since) }, phases.length).at(-1);
        const { missing, extra } = compare(held ?? new Map(), current.facts, selective);
        if (missing.length + extra.length > 0) throw new Error(`${name} lacks [${missing}] and has [${extra}]`);
      }
      return isDeepStrictEqual(previous, current.facts);
    };
    await until(atRest, "the consumers to agree with Nomad", REST_TIMEOUT_MS);
  }

  try {
    // These outlive every fault, so each source always has something to lose.
    await Promise.all(
      KINDS.flatMap((kind) =>
        cluster.nodes.map(({ name }, n) => workload.run(kind, { node: name, namespace: n === 0 ? "default" : "blue" })),
      ),
    );
    await workload.run("nomad", { padding: LARGE_JOB_BYTES });
    workload.keep();
    await traffic.attend();
    await rest();
    await traffic.sendAtRest();
    for (const round of rounds) {
      progress(together(round).name);
      const reregistered = phases[phase()].facts
        .filter((fact) => round.some((fault) => fault.reregisters?.(fact, cluster)))
        .map(({ id }) => id);
      phases.push({ ...together(round), reregistered, facts: [] });
      await workload.retire();
      traffic.start();
      const mends = [];
      for (const fault of round) {
        workload.start();
        await workload.advance(2);
        mends.unshift(await fault.inject({ ...cluster, workload, traffic, seenStale, timed }));
        for (const { api } of fault.stale && !fault.passes ? cluster.replicas : []) {
          assert((await api.get("/v1/allocations")).stale, "a replica says that it is fresh while the fault lasts");
        }
      }
      // Nomad may refuse this during a fault, or undo it.
      await traffic.changePolicy().catch(() => {});
      // Later changes can repair what was missed, so half of the faults end in silence. The rest race the recovery.
      const silent = random.fraction() < 0.5;
      if (silent) await workload.stop();
      for (const mend of mends) await mend?.();
      if (!silent) workload.start();
      if (!silent) await workload.advance(3);
      await workload.stop();
      await timed("at rest", () => traffic.attend().then(rest));
      await traffic.sendAtRest();
      // Nomad may since have carried out a change that a broken server had held up.
      await rest();
    }
  } catch (error) {
    failure = error;
  }
  await Promise.all([workload.stop(), consumers.stop(), traffic.stop()]);

  const history: History = {
    phases,
    recordings: consumers.recordings,
    packets: traffic.packets,
    given: Object.fromEntries([
      ...[...workload.driverIps].map(([job, ips]) => [job, [...ips]]),
      ...[...cluster.cniResults()].map(([id, results]) => [id, results.flat()]),
    ]),
    secrets: [workload.secret, ...cluster.secrets()],
    outputs: await outputsOf(cluster, failure === null),
  };
  return { history, figures, changes: workload.changes, failure };
}

async function outputsOf({ replicas, nodes, store }: Cluster, answering: boolean) {
  const outputs: History["outputs"] = {};
  for (const { name, agent } of nodes) outputs[`the log of ${name}'s agent`] = agent.process.log;
  for (const [n, { process, api }] of replicas.entries()) {
    outputs[`the log of replica ${n + 1}`] = process.log;
    for (const path of answering ? ["/v1/status", "/metrics"] : [])
      outputs[`${path} of replica ${n + 1}`] = await api.text(path);
  }
  for (const key of answering ? ["{allocwatch}:meta", "{allocwatch}:evidence"] : []) {
    outputs[key] = JSON.stringify(await store.primary.admin.hgetall(key));
  }
  return outputs;
}
