import { build } from "../lab/build.ts";
import type { Lab } from "../lab/lab.ts";
import { measureCheckToAnswer, measureReportToAnswer } from "./dns-delay.ts";
import { measureQueryRate } from "./dns-rate.ts";
import type { Rig } from "./rig.ts";
import { count, mb, ms, row, times } from "./rows.ts";

export async function queryRateRows(lab: Lab, seconds = 2) {
  const main = await build(lab);
  for (const [size, jobs] of [
    ["100 names", 100],
    ["100,000 allocations", 20_000],
  ] as const) {
    const { ours, coreDns, oursAtFirst, oursMb } = await measureQueryRate(lab, main, jobs, seconds);
    const rates = `${count(Math.round(ours))} against ${count(Math.round(coreDns))}`;
    const first = `${count(Math.round(oursAtFirst))} while each name is new`;
    row(`DNS queries a second, ${size}`, `${times(ours, coreDns)} CoreDNS (${rates}; ${first}); peak ${mb(oursMb)}`);
  }
}

export async function reportToAnswerRow(rig: Rig, seconds = 20) {
  const { oursMs, streamMs } = await measureReportToAnswer(rig, seconds);
  row(
    "From a node's report to the DNS answer",
    `p50 ${times(oursMs, streamMs)} (${ms(oursMs)} against ${ms(streamMs)})`,
  );
}

export async function checkToAnswerRows(lab: Lab, changes = 10) {
  for (const { provider, medianMs, slowestMs } of await measureCheckToAnswer(lab, await build(lab), changes)) {
    row(`From a ${provider} check's result to the DNS answer`, `median ${ms(medianMs)}, slowest ${ms(slowestMs)}`);
  }
}
