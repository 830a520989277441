import { setTimeout as sleep } from "node:timers/promises";
import type { Lab } from "../lab/lab.ts";
import { until } from "../lab/until.ts";
import { measureIdleAgent } from "./agent.ts";
import { measureHealth } from "./consul.ts";
import { measureBurst, measureDelay } from "./delay.ts";
import { checkToAnswerRows, queryRateRows, reportToAnswerRow } from "./dns.ts";
import { ruleDelayRow, startScene } from "./enforcement.ts";
import { measureMassChange, measureOneAddress } from "./mass-changes.ts";
import { measureSetChange } from "./nft-set.ts";
import { measureParked, measureSharedAnswer } from "./parked.ts";
import { passRows } from "./policy/pass.ts";
import { POLICY_SECTIONS } from "./policy/sections.ts";
import { measureLookingBack, measureReaders } from "./reader-loads.ts";
import { type Rig, residentMb, type Serve, startRig } from "./rig.ts";
import { delayText, mb, median, ms, row, seconds, times } from "./rows.ts";
import type { Section } from "./section.ts";
import { shortJobRows } from "./short-jobs.ts";
import { measureSources } from "./sources.ts";
import { startStandIn } from "./stand-in/rig.ts";
import { measureDownload, measureStart, measureStartAmongDead } from "./start.ts";
import * as store from "./store.ts";
import { taskStartRows } from "./task-start.ts";
import { trafficRows } from "./traffic.ts";
import { startUntidy, type UntidyRig } from "./untidy.ts";
import { measureViews, startViews } from "./views.ts";
import { vitalsText, withVitals } from "./vitals.ts";

const against = (tookMs: number, limitMs: number) =>
  `${times(tookMs, limitMs)} (${seconds(tookMs)} against ${seconds(limitMs)})`;

async function memoryRow(name: string, serve: Serve) {
  const peakMb = residentMb(serve.process.pid, "VmHWM");
  const { liveMb, pauseMs } = await serve.inspect();
  row(`Memory, ${name}`, `peak ${mb(peakMb)}; in use ${mb(liveMb)}; longest pause ${ms(pauseMs)}`);
}

async function startRows(rig: Rig, size: string) {
  const { limitMs, coldMs, coldPeakMb, warmMs, warmPeakMb, warmFetches } = await measureStart(rig);
  row(`Cold start, ${size}`, `${against(coldMs, limitMs)}; peak ${mb(coldPeakMb)}`);
  row(`Start from a snapshot, ${size}`, `${seconds(warmMs)}, ${warmFetches} fetches; peak ${mb(warmPeakMb)}`);
}

async function burstRow(rig: Rig, serve: Serve, measure: string) {
  const { changes, lost, perSecond, redisMs, httpMs } = await measureBurst(rig, serve, 3_750, 10);
  const behind = `at most ${ms(redisMs)} (Redis) and ${ms(httpMs)} (HTTP) behind the limit`;
  row(measure, `${changes} changes, taken at ${Math.round(perSecond)} a second; ${lost} lost; ${behind}`);
}

function bytesRow(measure: string, readBytes: number, liveBytes: number, peakMb: number) {
  const bytes = `${mb(readBytes / 1e6)} for ${mb(liveBytes / 1e6)} that are live`;
  row(`Bytes read at start, ${measure}`, `${times(readBytes, liveBytes)} (${bytes}); peak ${mb(peakMb)}`);
}

async function untidyRows(rig: UntidyRig, size: string) {
  const limitMs = await measureDownload(rig, "singly");
  const serve = await rig.shared();
  row(`Cold start, ${size}, untidy`, against(serve.readyMs, limitMs));
  const liveBytes = await rig.fleet.api.get("/live-bytes");
  bytesRow(`${size}, untidy`, await serve.bytesFromNomad(), liveBytes, residentMb(serve.process.pid, "VmHWM"));
  const reconciles = () => serve.metric("reconciles_total");
  const before = await reconciles();
  const vitals = await withVitals(rig, serve, () => measureDelay(rig, serve, { reconcile: true }));
  row(`Delay, ${size}, untidy`, `${delayText(vitals.result)}; ${vitalsText(vitals)}`);
  await memoryRow(`${size}, untidy`, serve);
  // The new namespace costs two reconciles, and the second must not fall into the next section.
  await until(async () => (await reconciles()) >= before + 2, "both reconciles", 120_000);
  await until(() => hasListed(serve), "the lists to end", 120_000);
}

/** Only a list brings so much. Checks and tokens are asked about all the time. */
async function hasListed(serve: Serve) {
  const before = await serve.bytesFromNomad();
  await sleep(3_000);
  return (await serve.bytesFromNomad()) - before < 300_000;
}

const realSmall = (lab: Lab) => startRig(lab, 200, 50);
const withConsul = (lab: Lab) => startRig(lab, 1_000, 10, { consul: true });
const untidyLarge = (lab: Lab) => startUntidy(lab, 1_000, 100);

/** Each prints its rows of the table. */
export const SECTIONS: Record<string, Section> = {
  "untidy-small": {
    rig: (lab) => startUntidy(lab, 200, 50),
    run: (rig: UntidyRig) => untidyRows(rig, "10,000"),
  },
  untidy: { rig: untidyLarge, run: (rig: UntidyRig) => untidyRows(rig, "100,000") },
  readers: { rig: untidyLarge, run: measureReaders },
  mass: { rig: untidyLarge, run: async (rig: UntidyRig) => measureMassChange(rig, await rig.shared(), 10_000) },
  at: { rig: untidyLarge, run: (rig: UntidyRig) => measureLookingBack(rig) },
  "one-address": { rig: (lab) => startStandIn(lab, { nodes: 200, jobs: 100, tidy: true }), run: measureOneAddress },
  burst: {
    rig: (lab) => startStandIn(lab, { nodes: 1_000, jobs: 100, tidy: true }),
    async run(rig: Rig) {
      await startRows(rig, "100,000 (stand-in)");
      const serve = await rig.serve();
      const isRecording = async () =>
        (await serve.api.get("/v1/history?ip=10.0.0.7")).gaps.every(({ to }) => to !== null);
      await until(isRecording, "the history to have every holding", 120_000);
      await burstRow(rig, serve, "Burst (stand-in)");
      await memoryRow("100,000 (stand-in), after the burst", serve);
      await serve.process.stop();
    },
  },
  views: { rig: startViews, onlyWhenNamed: true, run: measureViews },
  ...POLICY_SECTIONS,
  "enforcement/delay": { rig: startScene, onlyWhenNamed: true, run: ruleDelayRow },
  "enforcement/traffic": { rig: startScene, onlyWhenNamed: true, run: trafficRows },
  "enforcement/pass": { rig: async (lab) => lab, onlyWhenNamed: true, run: passRows },
  store: {
    async run() {
      const { peakMb, dataMb } = await store.measureMassChange(35_000);
      row("Redis's peak, mass change, 30 subscribers", `${times(peakMb, dataMb)} (${mb(peakMb)} for ${mb(dataMb)})`);
    },
  },
  nft: {
    async run() {
      const { addMs, bareAddMs, removeMs, bareRemoveMs } = await measureSetChange();
      const ratio = (ours: number, bare: number) => `${times(ours, bare)} (${ms(ours)} against ${ms(bare)})`;
      row(
        "One change to an nft set of 50,000",
        `add ${ratio(addMs, bareAddMs)}; remove ${ratio(removeMs, bareRemoveMs)}`,
      );
    },
  },
  dns: { rig: async (lab) => lab, run: queryRateRows },
  "dns-checks": { rig: async (lab) => lab, onlyWhenNamed: true, run: checkToAnswerRows },
  "short-jobs": { rig: async (lab) => lab, onlyWhenNamed: true, run: shortJobRows },
  "task-start": { rig: async (lab) => lab, onlyWhenNamed: true, run: taskStartRows },
  dead: {
    rig: (lab) => startRig(lab, 12, 0),
    async run(rig: Rig) {
      const { readBytes, liveBytes, peakMb } = await measureStartAmongDead(rig, 12);
      bytesRow("a 200 KB job on real Nomad", readBytes, liveBytes, peakMb);
    },
  },
  small: {
    rig: realSmall,
    async run(rig: Rig) {
      await startRows(rig, "10,000");
      const serve = await rig.serve();
      const alone = await measureDelay(rig, serve, { reconcile: true });
      row("Delay, 10,000", delayText(alone));
      row("Memory, 10,000", mb(residentMb(serve.process.pid)));
      const { delay, woken } = await measureParked(rig, serve, 10_000);
      const ratios = `p50 ${times(delay.http.p50, alone.http.p50)}, p99 ${times(delay.http.p99, alone.http.p99)}`;
      row("10,000 parked queries", `${woken} woken; HTTP delay against none parked: ${ratios}`);
      row("1,000 clients, one answer", `serialised ${await measureSharedAnswer(rig, serve, 1_000)} time(s)`);
      await serve.process.stop();
    },
  },
  "dns-delay": { rig: realSmall, run: reportToAnswerRow },
  million: {
    rig: (lab) => startStandIn(lab, { nodes: 5_000, jobs: 200, tidy: true }),
    onlyWhenNamed: true,
    async run(rig: Rig) {
      const limitMs = await measureDownload(rig);
      const serve = await rig.serve();
      row("Cold start, 1,000,000 (stand-in)", against(serve.readyMs, limitMs));
      row("Delay, 1,000,000 (stand-in)", delayText(await measureDelay(rig, serve, { reconcile: true })));
      await memoryRow("1,000,000 (stand-in), the writer", serve);
      const standby = await rig.serve();
      await memoryRow("1,000,000 (stand-in), a standby", standby);
      row("Redis's memory, 1,000,000", mb(residentMb(rig.redis.process.pid, "VmHWM")));
      await Promise.all([standby.process.stop(), serve.process.stop()]);
      row("Warnings, 1,000,000 (stand-in)", serve.process.log.match(/"level":"(warn|error)".*/g)?.join(" ") ?? "none");
    },
  },
  history: {
    onlyWhenNamed: true,
    async run() {
      const { lookups, bytesEach } = await store.measureHistory(1_000_000);
      for (const { by, smallMs, largeMs } of lookups) {
        const basis = `${largeMs.toFixed(2)} ms against ${smallMs.toFixed(2)} ms`;
        row(`History by ${by}, a million holdings against 100,000`, `${times(largeMs, smallMs)} (${basis})`);
      }
      row("Redis's memory for each holding", `${Math.round(bytesEach)} bytes`);
    },
  },
  sources: {
    rig: withConsul,
    onlyWhenNamed: true,
    async run(rig: Rig) {
      const { delay, connections, seenByAll } = await measureSources(rig, 2_000);
      row("Delay, 1,000 agents (stand-in) and 2,000 Consul names", delayText(delay));
      row(
        "Connections",
        `${connections.nomad} to Nomad, ${connections.consul} to Consul; ${seenByAll} records from all three`,
      );
    },
  },
  health: {
    rig: withConsul,
    onlyWhenNamed: true,
    async run(rig: Rig) {
      const { results, lost, medianMs, slowestMs, connections } = await measureHealth(rig, 2_000, 40);
      const delay = `median ${ms(medianMs)}, slowest ${ms(slowestMs)} (${results} results, ${lost} lost)`;
      row("From a Consul check to Redis, 2,000 names", `${delay}; ${connections} connections to Consul`);
    },
  },
  agent: {
    onlyWhenNamed: true,
    async run() {
      const { allocations, cpuPercent, rssMb, slowestChangeMs, repairsMs } = await measureIdleAgent({ enforce: true });
      row(
        `Idle enforcing agent, ${allocations} allocations`,
        `${cpuPercent.toFixed(2)}% of a core, ${mb(rssMb)}; slowest change ${ms(slowestChangeMs)}`,
      );
      row(
        "A flushed table on the node is back",
        `median ${ms(median(repairsMs))}, slowest ${ms(Math.max(...repairsMs))}`,
      );
    },
  },
};
