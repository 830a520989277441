// What the node agent costs when idle. Alone, as root: npx tsx test/bench/agent.ts
import { existsSync, readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import type { AgentReport } from "../../src/model/agent-report.ts";
import { build } from "../lab/build.ts";
import { Api } from "../lab/http.ts";
import { job } from "../lab/jobs.ts";
import { openLab } from "../lab/lab.ts";
import { startNode } from "../lab/node.ts";
import { startNomad } from "../lab/nomad.ts";
import { run } from "../lab/process.ts";
import { until } from "../lab/until.ts";

const NET = "/v1/client/allocations/net";
const TICKS_PER_SECOND = 100;
const CHANGES = 20;

/**
 * Runs real allocations, each in a CNI network, and measures the agent with its child processes while one query is
 * parked on it. The window is one period of its rescan, so it holds exactly one; 300 s is the default period.
 */
export async function measureIdleAgent({ allocations = 100, seconds = 300 } = {}) {
  const lab = await openLab();
  try {
    const [main, nomad] = await Promise.all([build(lab), startNomad(lab)]);
    const node = await startNode(nomad);
    const listen = `${node.address}:4657`;
    const api = new Api(lab, `http://${listen}`);
    const flags = [`--listen=${listen}`, "--no-auth", `--nomad-data-dir=${node.dataDir}`, `--rescan=${seconds}s`];
    const sockets = ["--docker-socket=/run/no-docker", "--podman-socket=/run/no-podman"];
    // It starts first, so that its memory shows what following all those starts has left behind.
    const agent = await node.machine.start([process.execPath, main, "agent", ...flags, ...sockets], {
      ready: () => api.text("/readyz"),
    });
    await nomad.submit(job("idle", { count: allocations, network: "cni/frontend" }));
    const whole = async () => {
      const report: AgentReport = await api.get(NET);
      return report.allocations.filter((a) => a.interfaces?.length && a.tasks.length).length === allocations && report;
    };
    const report = await until(whole, "every allocation", 600_000);
    // The client goes on writing its state for some seconds after its last task has started.
    const stateFile = join(node.dataDir, "client/state.db");
    await until(() => Date.now() - statSync(stateFile).mtimeMs > 5_000, "Nomad to be idle", 600_000);

    const pids = await family(agent.pid);
    const before = cpuSeconds(pids);
    const start = performance.now();
    let rssMb = 0;
    while (performance.now() - start < seconds * 1000) {
      const left = Math.ceil(seconds - (performance.now() - start) / 1000);
      await api.get(`${NET}?index=${report.index}&wait=${Math.min(left, 30)}s`);
      rssMb = Math.max(rssMb, residentMb(pids));
    }
    const cpuPercent = (100 * (cpuSeconds(pids) - before)) / ((performance.now() - start) / 1000);

    // Each delay includes starting the command that makes the change.
    const delaysMs: number[] = [];
    for (const [n, { id }] of report.allocations.slice(0, CHANGES).entries()) {
      await sleep(100);
      const { index } = await api.get(NET);
      const changedAt = performance.now();
      await node.machine.run(["ip", "-n", id, "address", "add", `10.99.0.${n + 1}/32`, "dev", "eth0"]);
      if (!(await api.text(`${NET}?index=${index}`)).includes(`"10.99.0.${n + 1}"`)) throw new Error("missed a change");
      delaysMs.push(performance.now() - changedAt);
    }
    return { allocations, seconds, cpuPercent, rssMb, slowestChangeMs: Math.max(...delaysMs) };
  } finally {
    await lab.close();
  }
}

async function family(pid: number): Promise<number[]> {
  const children = await run(["ps", "-o", "pid=", "--ppid", String(pid)]).catch(() => "");
  const descendants = await Promise.all((children.match(/\d+/g) ?? []).map((child) => family(Number(child))));
  return [pid, ...descendants.flat()];
}

function sumOver(pids: number[], file: string, read: (text: string) => number) {
  // A process that was only passing through is counted in its parent's time.
  const alive = pids.filter((pid) => existsSync(`/proc/${pid}`));
  return alive.reduce((sum, pid) => sum + read(readFileSync(`/proc/${pid}/${file}`, "utf8")), 0);
}

/** User and system time, of the processes and of the children that they have waited for. */
function cpuSeconds(pids: number[]) {
  const ticks = (stat: string) =>
    (stat.split(") ")[1] ?? "")
      .split(" ")
      .slice(11, 15)
      .reduce((a, b) => a + Number(b), 0);
  return sumOver(pids, "stat", ticks) / TICKS_PER_SECOND;
}

function residentMb(pids: number[]) {
  return (sumOver(pids, "status", (status) => Number(/VmRSS:\s+(\d+)/.exec(status)?.[1])) * 1024) / 1e6;
}

if (process.argv[1] === fileURLToPath(import.meta.url)) console.log(await measureIdleAgent());
