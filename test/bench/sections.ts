import { measureIdleAgent } from "./agent.ts";
import { type Delay, measureBurst, measureDelay } from "./delay.ts";
import { measureLoad } from "./load.ts";
import { measureParked, measureSharedAnswer } from "./parked.ts";
import { type Rig, residentMb, type Serve } from "./rig.ts";
import { measureSoak } from "./soak.ts";
import { measureSources } from "./sources.ts";
import { onStandIn } from "./stand-in-rig.ts";
import { measureDownload, measureStart } from "./start.ts";

const row = (measure: string, result: string) => console.log(`| ${measure} | ${result} |`);
const ms = (value: number) => `${value.toFixed(1)} ms`;
const seconds = (valueMs: number) => `${(valueMs / 1000).toFixed(1)} s`;
const mb = (value: number) => `${Math.round(value)} MB`;
const times = (value: number, base: number) => `${(value / base).toFixed(2)}x`;

function delayRow(measure: string, { limit, redis, http, changes, lost, reconciles }: Delay) {
  const against = ({ p50, p99 }: Delay["limit"]) => `p50 ${times(p50, limit.p50)}, p99 ${times(p99, limit.p99)}`;
  const basis = `limit ${ms(limit.p50)} and ${ms(limit.p99)}; ${changes} changes, ${lost} lost, ${reconciles} reconciles`;
  row(measure, `Redis ${against(redis)}; HTTP ${against(http)} (${basis})`);
}

async function startRows(rig: Rig, size: string) {
  const { limitMs, coldMs, coldPeakMb, warmMs, warmPeakMb, warmFetches } = await measureStart(rig);
  row(
    `Cold start, ${size}`,
    `${times(coldMs, limitMs)} (${seconds(coldMs)} against ${seconds(limitMs)}); peak ${mb(coldPeakMb)}`,
  );
  row(`Start from a snapshot, ${size}`, `${seconds(warmMs)}, ${warmFetches} fetches; peak ${mb(warmPeakMb)}`);
}

async function burstRow(rig: Rig, serve: Serve, measure: string) {
  const { changes, lost, perSecond, redisMs, httpMs } = await measureBurst(rig, serve, 3_750, 10);
  const behind = `at most ${ms(redisMs)} (Redis) and ${ms(httpMs)} (HTTP) behind the limit`;
  row(measure, `${changes} changes, taken at ${Math.round(perSecond)} a second; ${lost} lost; ${behind}`);
}

interface Section {
  /** Nodes, and allocations on each. */
  rig?: [number, number, { consul: boolean }?];
  run(rig: Rig): Promise<void>;
}

/** Each prints its rows of the table. */
export const SECTIONS: Record<string, Section> = {
  small: {
    rig: [200, 50],
    async run(rig) {
      await startRows(rig, "10,000");
      const serve = await rig.serve();
      const alone = await measureDelay(rig, serve, 60);
      delayRow("Delay, 10,000", alone);
      row("Memory, 10,000", mb(residentMb(serve.process.pid)));
      const { delay, woken } = await measureParked(rig, serve, 10_000, 60);
      const ratios = `p50 ${times(delay.http.p50, alone.http.p50)}, p99 ${times(delay.http.p99, alone.http.p99)}`;
      row("10,000 parked queries", `${woken} woken; HTTP delay against none parked: ${ratios}`);
      row("1,000 clients, one answer", `serialised ${await measureSharedAnswer(rig, serve, 1_000)} time(s)`);
      await serve.process.stop();
    },
  },
  load: {
    rig: [200, 50],
    async run(rig) {
      const { ours, usual, alone } = await measureLoad(rig, 300);
      row(
        "Bytes from Nomad",
        `1/${Math.round(usual.bytes / ours.bytes)} (${mb(ours.bytes / 1e6)} against ${mb(usual.bytes / 1e6)})`,
      );
      const cpu = [ours.cpuSeconds, usual.cpuSeconds, alone].map((value) => seconds(value * 1000));
      row(
        "Nomad CPU added",
        `1/${Math.round(usual.cpuSeconds / ours.cpuSeconds)} (${cpu[0]} against ${cpu[1]}, over ${cpu[2]})`,
      );
    },
  },
  burst: {
    rig: [200, 50],
    run: (real) =>
      onStandIn(real, 1_000, 100, async (rig) => {
        const serve = await rig.serve();
        await burstRow(rig, serve, "Burst (stand-in)");
        await serve.process.stop();
      }),
  },
  million: {
    rig: [200, 50],
    run: (real) =>
      onStandIn(real, 5_000, 200, async (rig) => {
        const limitMs = await measureDownload(rig);
        const serve = await rig.serve();
        row("Cold start, 1,000,000 (stand-in)", `${times(serve.readyMs, limitMs)} (${seconds(serve.readyMs)})`);
        delayRow("Delay, 1,000,000 (stand-in)", await measureDelay(rig, serve, 30));
        const [ours, redis] = [serve, rig.redis].map(({ process }) => mb(residentMb(process.pid, "VmHWM")));
        row("Memory, 1,000,000 (stand-in)", `peak ${ours}; Redis ${redis}`);
        await serve.process.stop();
        row(
          "Warnings, 1,000,000 (stand-in)",
          serve.process.log.match(/"level":"(warn|error)".*/g)?.join(" ") ?? "none",
        );
      }),
  },
  large: {
    rig: [1_000, 100],
    async run(rig) {
      await startRows(rig, "100,000");
      const serve = await rig.serve();
      delayRow("Delay, 100,000", await measureDelay(rig, serve, 150));
      row("Memory, 100,000", mb(residentMb(serve.process.pid)));
      await burstRow(rig, serve, "Burst");
      await serve.process.stop();
    },
  },
  soak: {
    rig: [1_000, 100],
    async run(rig) {
      for (const [store, { firstQuarterMb, lastQuarterMb, mostMb }] of Object.entries(await measureSoak(rig, 20))) {
        row(`Soak, 100,000, ${store}`, `${mb(firstQuarterMb)}, then ${mb(lastQuarterMb)}; at most ${mb(mostMb)}`);
      }
    },
  },
  sources: {
    rig: [1_000, 10, { consul: true }],
    async run(rig) {
      const { delay, connections, seenByAll } = await measureSources(rig, 2_000, 60);
      delayRow("Delay, 1,000 agents (stand-in) and 2,000 Consul names", delay);
      row(
        "Connections",
        `${connections.nomad} to Nomad, ${connections.consul} to Consul; ${seenByAll} records from all three`,
      );
    },
  },
  agent: {
    async run() {
      const { allocations, cpuPercent, rssMb, slowestChangeMs } = await measureIdleAgent();
      row(
        `Idle agent, ${allocations} allocations`,
        `${cpuPercent.toFixed(2)}% of a core, ${mb(rssMb)}; slowest change ${ms(slowestChangeMs)}`,
      );
    },
  },
};
