import { existsSync, statSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { GUARD_TABLE } from "../../src/agent/enforce/tables/guards.ts";
import type { AgentReport } from "../../src/protocol/agent-report.ts";
import { startServe } from "../lab/allocwatch.ts";
import { build } from "../lab/build.ts";
import { Api } from "../lab/http.ts";
import { job } from "../lab/jobs.ts";
import { openLab } from "../lab/lab.ts";
import type { Machine } from "../lab/machine.ts";
import { startNode } from "../lab/node.ts";
import { type Nomad, startNomad } from "../lab/nomad.ts";
import { run } from "../lab/process.ts";
import { program } from "../lab/programs.ts";
import { until } from "../lab/until.ts";
import { putPolicy, saidToBeEnforced } from "../packets/policies.ts";
import { cpuSeconds, PROFILE, residentMb, script } from "./rig.ts";

const NET = "/v1/client/allocations/net";
const CHANGES = 20;
const FLUSHES = 7;

/**
 * Runs real allocations, each in a CNI network, and measures the agent with its child processes while one query is
 * parked on it. The window is one period of its rescan, so it holds exactly one. The default period is longer.
 * With `enforce`, a policy governs every allocation in both directions, and has the others as its peers.
 */
export async function measureIdleAgent({ allocations = 100, seconds = 120, enforce = false } = {}) {
  const lab = await openLab();
  try {
    const [main, nomad] = await Promise.all([build(lab), startNomad(lab), enforce && program("nft")]);
    const node = await startNode(nomad);
    const listen = `${node.address}:4657`;
    const api = new Api(lab, `http://${listen}`);
    const flags = [`--listen=${listen}`, "--no-auth", `--nomad-data-dir=${node.dataDir}`, `--rescan=${seconds}s`];
    const sockets = ["--docker-socket=/run/no-docker", "--podman-socket=/run/no-podman"];
    const serve = enforce ? await servePolicy(nomad, main) : null;
    if (serve) flags.push("--enforce", `--addr=${serve.url}`);
    // It starts first, so that its memory shows what following all those starts has left behind.
    const agent = await node.machine.start([process.execPath, ...PROFILE, main, "agent", ...flags, ...sockets], {
      ready: () => api.text("/readyz"),
    });
    await nomad.submit(job("idle", { count: allocations, network: "cni/frontend" }));
    const whole = async () => {
      const report: AgentReport = await api.get(NET);
      return report.allocations.filter((a) => a.interfaces?.length && a.tasks.length).length === allocations && report;
    };
    const report = await until(whole, "every allocation", 600_000);
    if (serve) await saidToBeEnforced(nomad.api, serve.api, { ungated: true });
    // The client goes on writing its state for some seconds after its last task has started.
    const stateFile = join(node.dataDir, "client/state.db");
    await until(() => Date.now() - statSync(stateFile).mtimeMs > 5_000, "Nomad to be idle", 600_000);

    const pids = await family(agent.pid);
    const before = sumOver(pids, cpuSeconds);
    const start = performance.now();
    let rssMb = 0;
    while (performance.now() - start < seconds * 1000) {
      const left = Math.ceil(seconds - (performance.now() - start) / 1000);
      await api.get(`${NET}?index=${report.index}&wait=${Math.min(left, 30)}s`);
      rssMb = Math.max(rssMb, sumOver(pids, residentMb));
    }
    const cpuPercent = (100 * (sumOver(pids, cpuSeconds) - before)) / ((performance.now() - start) / 1000);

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
    const repairsMs = enforce ? await measureRepairs(node.machine) : [];
    await agent.stop();
    return { allocations, seconds, cpuPercent, rssMb, slowestChangeMs: Math.max(...delaysMs), repairsMs };
  } finally {
    await lab.close();
  }
}

/** From the kernel's word that the node's guards are gone, as a firewall's reload leaves them, until they are back. */
async function measureRepairs(machine: Machine) {
  const nft = await program("nft");
  const monitor = await machine.start(script("monitor.js", nft));
  await until(async () => {
    await machine.run([nft, "add table inet probe; delete table inet probe"]);
    return monitor.stdout.includes("probe");
  }, "the monitor to listen");
  const repair = new RegExp(
    `^(\\S+) delete table inet ${GUARD_TABLE}\\b.*?^(\\S+) add table inet ${GUARD_TABLE}\\b`,
    "ms",
  );
  const repairsMs: number[] = [];
  while (repairsMs.length < FLUSHES) {
    await sleep(1_000);
    const before = monitor.stdout.length;
    await machine.run([nft, "flush ruleset"]);
    const [, goneAt, backAt] = await until(() => repair.exec(monitor.stdout.slice(before)), "the guards to be back");
    repairsMs.push(Number(backAt) - Number(goneAt));
  }
  return repairsMs;
}

async function servePolicy(nomad: Nomad, main: string) {
  const body = { select: {}, ingress: [{ from: [{ job: "idle" }], ports: [80] }], egress: [{ to: [{ job: "idle" }] }] };
  await putPolicy(nomad.api, { namespace: "default", name: "idle", body });
  const machine = await nomad.lab.machine("service");
  return startServe(nomad.lab, { argv: [process.execPath, main], machine, args: ["--policies"], env: nomad.env });
}

async function family(pid: number): Promise<number[]> {
  const children = await run(["ps", "-o", "pid=", "--ppid", String(pid)]).catch(() => "");
  const descendants = await Promise.all((children.match(/\d+/g) ?? []).map((child) => family(Number(child))));
  return [pid, ...descendants.flat()];
}

/** A process that was only passing through is counted in its parent's time. */
function sumOver(pids: number[], read: (pid: number) => number) {
  return pids.filter((pid) => existsSync(`/proc/${pid}`)).reduce((sum, pid) => sum + read(pid), 0);
}
