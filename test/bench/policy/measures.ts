// The measures of one shape of policies on one cluster. Each prints its rows.

import { join } from "node:path";
import { Api } from "../../lab/http.ts";
import { until } from "../../lab/until.ts";
import { readdress } from "../churn.ts";
import { measureDelay } from "../delay.ts";
import { exactCpuMs, residentMb, type Serve, script } from "../rig.ts";
import { bytes, count, delayText, mb, median, ms, row, seconds, times } from "../rows.ts";
import { vitalsText, withVitals } from "../vitals.ts";
import { now } from "./agent.ts";
import { startAgents } from "./agents.ts";
import type { Cluster, PolicyText } from "./cluster.ts";

/** A write is timed up to five times, while all of them together have taken less than this. */
const REPEAT_FOR_MS = 4_000;
const STARTS = 9;
export const DELAY_S = 10;

/** Waits until the service has just these policies, and the agents have all that follows from them. */
export async function inForce(cluster: Cluster, policies: PolicyText[]) {
  const { api } = cluster.service;
  const isKnown = async () => {
    const listed = (await api.get("/v1/policies")).policies;
    const invalid = listed.find(({ mistakes }) => mistakes.length > 0);
    if (invalid) throw new Error(JSON.stringify(invalid.mistakes));
    return listed.length === policies.length;
  };
  await until(isKnown, `${policies.length} policies`, 120_000);
  await cluster.agents.settled({ quietMs: 500 });
}

/** From Nomad's answer to the write of a new policy, until the service has every node's confirmation. */
export async function writeRow(cluster: Cluster, name: string, policy: PolicyText) {
  const { agents, nodes, service } = cluster;
  const rounds: { tookMs: number; cpuMs: number }[] = [];
  const vitals = await withVitals(cluster, service, async () => {
    for (const endsAt = now() + REPEAT_FOR_MS; ; ) {
      await agents.begin({ record: true });
      const cpuBefore = exactCpuMs(service.process.pid);
      await cluster.write([policy]);
      const writtenAt = now();
      const tally = await agents.settled({ changed: nodes });
      rounds.push({ tookMs: tally.confirmedAt - writtenAt, cpuMs: exactCpuMs(service.process.pid) - cpuBefore });
      if (rounds.length === 5 || now() > endsAt) return tally;
      await agents.begin();
      await cluster.delete([policy]);
      await agents.settled({ changed: nodes, quietMs: 200 });
    }
  });
  const [tookMs, cpuMs] = [median(rounds.map(({ tookMs }) => tookMs)), median(rounds.map(({ cpuMs }) => cpuMs))];
  const bareMs = await measureBare(cluster, rounds.length, vitals.result.bytes);
  const work = `${bytes(vitals.result.bytes)}, ${count(vitals.result.questions)} questions, ${ms(cpuMs)} of CPU`;
  const basis = `${ms(tookMs)} against ${ms(bareMs)}`;
  row(`A policy's write, ${name}`, `${times(tookMs, bareMs)} (${basis}); ${work}; ${vitalsText(vitals)}`);
}

/** The update that the agents have recorded, from a bare server to as many agents of the same kind. */
async function measureBare({ lab, agents: recorders, nodes }: Cluster, rounds: number, expectedBytes: number) {
  const [file, port] = [join(lab.directory, "update.json"), await lab.freePort()];
  await recorders.save(file);
  const server = await lab.host.start(script("policy/bare-server.js", port, file), {
    ready: ({ stdout }) => stdout.includes("ready"),
  });
  const api = new Api(lab, `http://127.0.0.1:${port}`);
  const agents = await startAgents(lab, api.url, nodes);
  const took: number[] = [];
  // The first round opens the connections, and is not counted.
  for (let round = 0; round <= rounds; round++) {
    await agents.settled({ quietMs: 100 });
    await agents.begin();
    const sentAt = now();
    await api.put("/send");
    const tally = await agents.settled({ changed: nodes });
    if (tally.bytes < expectedBytes) throw new Error(`The bare server sent ${tally.bytes} of ${expectedBytes} bytes`);
    took.push(tally.confirmedAt - sentAt);
  }
  await Promise.all([agents.process.kill(), server.kill()]);
  return median(took.slice(1));
}

/** Starts allocations one by one. Gives the median of the service's CPU time, from each start until it is confirmed. */
export async function startRows(cluster: Cluster, name: string, cpuAtATenthMs: number | undefined) {
  const { agents, fleet, service } = cluster;
  const starts = [];
  for (const placed of cluster.spares(STARTS)) {
    await agents.begin();
    const cpuBefore = exactCpuMs(service.process.pid);
    await readdress(fleet, [placed]);
    await agents.started(placed);
    const tally = await agents.settled({ changed: 1, quietMs: 100 });
    starts.push({ ...tally, cpuMs: exactCpuMs(service.process.pid) - cpuBefore });
  }
  const [cpuMs, nodes] = ["cpuMs", "changed"].map((key) => median(starts.map((start) => start[key])));
  const most = (key: string) => bytes(Math.max(...starts.map((start) => start[key])));
  const each = bytes(median(starts.map((start) => start.bytes / start.changed)));
  const growth = cpuAtATenthMs === undefined ? "" : `, ${times(cpuMs, cpuAtATenthMs)} that of a tenth of the nodes`;
  const sent = `${each} to each of ${count(nodes)} nodes, and at most ${most("mostBytes")}`;
  row(`One allocation's start, ${name}`, `${sent}; ${ms(cpuMs)} of CPU${growth}`);
  row(`An agent's report, ${name}`, `at most ${most("reportBytes")}`);
  return cpuMs;
}

/** The feed's delay while ten allocations start each second. */
export async function delayRow(cluster: Cluster, name: string) {
  const { agents, service } = cluster;
  const also = async (placed) => agents?.started(placed);
  const spares = cluster.spares(10 * DELAY_S);
  const vitals = await withVitals(cluster, service, () =>
    measureDelay(cluster, service, { ticks: 10 * DELAY_S, tickMs: 100, perTick: 1, also, own: spares }),
  );
  const cpu = `${Math.round(vitals.cpuMs / DELAY_S / 10)}% of a core`;
  row(`Delay, ${name}`, `${delayText(vitals.result)}; ${cpu}; ${vitalsText(vitals)}`);
  await agents?.settled({ quietMs: 200 });
}

export async function memoryOf({ process, inspect }: Serve) {
  return { peakMb: residentMb(process.pid, "VmHWM"), liveMb: (await inspect()).liveMb };
}

export async function memoryRow({ service }: Cluster, name: string, alone: Awaited<ReturnType<typeof memoryOf>>) {
  const ours = await memoryOf(service);
  const more = (key: keyof typeof ours) =>
    `${mb(ours[key] - alone[key])} more (${mb(ours[key])} against ${mb(alone[key])})`;
  row(`Memory, ${name}`, `in use ${more("liveMb")}; resident at the peak ${more("peakMb")}`);
}

export function comebackRow(
  measure: string,
  { tookMs, bytes: sent }: { tookMs: number; bytes: number },
  aloneMs: number,
) {
  const basis = `${seconds(tookMs)} against ${seconds(aloneMs)} with no agents`;
  row(measure, `${times(tookMs, aloneMs)} (${basis}); ${bytes(sent)} of rules sent`);
}
