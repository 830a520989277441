// What heavy readers do to the feed, on the untidy cluster.

import { until } from "../lab/until.ts";
import { flood } from "./churn.ts";
import { measureDelay } from "./delay.ts";
import { count, delayText, ms, row, seconds, times } from "./rows.ts";
import type { Reader, UntidyRig } from "./untidy.ts";
import { vitalsText, withVitals } from "./vitals.ts";

const LOG_EVENTS = 162_000;
const FILL_CHANGES = 5_000;

const STREAMS: Reader = { path: "/v1/events?namespace=default&index={index}", count: 20, stream: true };

/** Each reader asks once a second, or as soon as it has its answer if that takes longer. */
const LOADS: Record<string, Reader> = {
  "2 Prometheus refreshes at once": { path: "/v1/sd/prometheus", count: 2 },
  "50 snapshots at once": { path: "/v1/allocations", count: 50 },
  "20 `ip=` queries": { path: "/v1/allocations?ip=10.0.200.{n}", count: 20 },
  "20 `ip=` queries for ranges": { path: "/v1/allocations?ip=10.0.{n}.0/24", count: 20 },
  "5 of the page's searches": { path: "/v1/search?q=node-{n}", count: 5 },
};

async function underLoad(rig: UntidyRig, measure: string, reader: Reader) {
  const serve = await rig.shared();
  const stop = await rig.read(serve, [reader]);
  let answers: Awaited<ReturnType<typeof stop>>;
  const vitals = await withVitals(rig, serve, () => measureDelay(rig, serve)).finally(async () => {
    answers = await stop();
  });
  const statuses = Object.entries(answers.statuses).map(([status, number]) => `${number} × ${status}`);
  const ended = statuses.length === 0 ? "none ended" : `${statuses.join(", ")}, slowest ${seconds(answers.slowestMs)}`;
  row(measure, `${delayText(vitals.result)}; ${vitalsText(vitals)}; answers: ${ended}`);
  return vitals.cpuMs / vitals.result.changes;
}

export async function measureReaders(rig: UntidyRig) {
  const serve = await rig.shared();
  await rig.setAgentFailing(serve, false);
  const wellMs = await underLoad(rig, "20 streams, every agent up", STREAMS);
  await rig.setAgentFailing(serve, true);
  const failingMs = await underLoad(rig, "20 streams, one agent down", STREAMS);
  row("CPU for a change, one agent down", `${times(failingMs, wellMs)} (${ms(failingMs)} against ${ms(wellMs)})`);
  for (const [measure, reader] of Object.entries(LOADS)) await underLoad(rig, measure, reader);
}

/** Fills the log, and then asks for the records from before all of it. */
export async function measureLookingBack(rig: UntidyRig, events = LOG_EVENTS) {
  const serve = await rig.shared();
  const at = new Date().toISOString();
  const before = await serve.metric("events_total");
  const since = async () => (await serve.metric("events_total")) - before;
  for (let logged = 0; logged < events; logged = await since()) {
    await flood(rig.fleet, FILL_CHANGES, 1);
    await until(async () => (await since()) >= logged + FILL_CHANGES, "the service to keep up", 60_000);
  }
  await underLoad(rig, `One \`at=\` across ${count(await since())} events`, {
    path: `/v1/allocations?job=job-0&at=${at}`,
  });
}
