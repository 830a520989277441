import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { basename, join, resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { TSX } from "../lab/allocwatch.ts";
import { build } from "../lab/build.ts";
import { cgroupsNamed, createCgroup } from "../lab/cgroups.ts";
import { Api } from "../lab/http.ts";
import type { Lab } from "../lab/lab.ts";
import { startNomad } from "../lab/nomad.ts";
import type { Env } from "../lab/process.ts";
import { startRedis } from "../lab/redis.ts";
import { until } from "../lab/until.ts";
import { Fleet } from "./fleet.ts";
import { Rpc } from "./rpc.ts";

const SERVER = `
  server { heartbeat_grace = "24h" }
  limits { rpc_max_conns_per_client = 0 }`;

const NOMAD_JOB = readFileSync(new URL("../../deploy/nomad/allocwatch.nomad.hcl", import.meta.url), "utf8");
/** The memory that deploy/'s Nomad job gives the service. */
const SHIPPED_MB = Number(/variable "memory".*?default += (\d+)/s.exec(NOMAD_JOB)?.[1]);
const NODE_OPTIONS = /NODE_OPTIONS = "(.*)"/
  .exec(NOMAD_JOB)?.[1]
  .replace(/\$\{floor\(var\.memory \* ([\d.]+)\)\}/, (_, share) => String(Math.floor(SHIPPED_MB * share)));
/** With BENCH_PROFILE, each service and agent leaves a CPU profile in that directory when it stops. */
export const PROFILE = process.env.BENCH_PROFILE
  ? ["--cpu-prof", `--cpu-prof-dir=${resolve(process.env.BENCH_PROFILE)}`]
  : [];

export type Rig = Awaited<ReturnType<typeof rigAround>>;
export type Serve = Awaited<ReturnType<Rig["serve"]>>;

/** A real Nomad server with `jobs` allocations on each of `nodes` simulated nodes, and a real Redis. */
export async function startRig(lab: Lab, nodes: number, jobs: number, { consul = false } = {}) {
  const { fleet, pid } = await startFleet(lab);
  await fleet.populate(nodes, jobs, consul);
  return rigAround(lab, fleet, pid);
}

/** A real Nomad server, with no nodes yet. */
export async function startFleet(lab: Lab, { acl = false } = {}) {
  const nomad = await startNomad(lab, { config: SERVER, acl });
  const { api, servers, token } = nomad;
  const fleet = new Fleet(api, new Rpc(servers[0].rpcAddress));
  lab.onClose(() => fleet.rpc.close());
  return { nomad, fleet, token, pid: servers[0].process.pid };
}

export async function rigAround(lab: Lab, fleet: Fleet, nomadPid: number, nomadEnv: Env = {}) {
  const [main, redis] = await Promise.all([build(lab), startRedis(lab)]);

  /** Starts the compiled service, and waits until it is ready and fresh. `confined`: in the shipped job's memory. */
  async function serve(env: Env = redis.env, args: string[] = [], { confined = false, port = 0 } = {}) {
    const listen = `127.0.0.1:${port || (await lab.freePort())}`;
    const api = new Api(lab, `http://${listen}`);
    if (env.ALLOCWATCH_TOKEN) api.headers.authorization = `Bearer ${env.ALLOCWATCH_TOKEN}`;
    const startedAt = performance.now();
    const argv = [
      ...(confined ? confinement(lab) : []),
      process.execPath,
      ...PROFILE,
      `--import=${new URL("live-heap.js", import.meta.url)}`,
      main,
      "serve",
      "--listen",
      listen,
      ...args,
    ];
    const child = await lab.host.start(argv, { env: { NOMAD_ADDR: fleet.api.url, ...nomadEnv, ...env } });
    if (PROFILE.length > 0) lab.onClose(() => child.stop());
    const fresh = async () => !child.running || !(await api.get("/v1/status")).stale;
    await until(fresh, "the service to be ready", 400_000).catch((error) => {
      throw new Error(`${error.message}\n${child.log}`);
    });
    const readyMs = performance.now() - startedAt;
    if (!child.running) throw new Error(`The service ended after ${Math.round(readyMs / 1000)} s:\n${child.log}`);

    /** The sum of the series whose line begins with `allocwatch_` and this. */
    async function metric(start: string) {
      const lines = (await api.text("/metrics")).split("\n").filter((line) => line.startsWith(`allocwatch_${start}`));
      return lines.reduce((sum, line) => sum + Number(line.split(" ").at(-1)), 0);
    }
    const bytesFromNomad = () => metric('upstream_received_bytes_total{source="nomad"');
    /** The longest pause since the last call, and what is still in use after a full collection. */
    async function inspect() {
      const before = child.log.length;
      child.signal("SIGUSR2");
      const [, live, pause] = await child.until(() => /^live (\d+) pause (\d+)$/m.exec(child.log.slice(before)));
      return { liveMb: Number(live) / 1e6, pauseMs: Number(pause) };
    }
    return { process: child, api, readyMs, metric, bytesFromNomad, inspect };
  }
  return { lab, fleet, nomadPid, redis, serve };
}

/** Goes before a command to give it the job's heap, and a cgroup in which the kernel kills it past the job's memory. */
function confinement(lab: Lab) {
  const cgroups = cgroupsNamed(`${basename(lab.directory)}-${lab.uniqueName("serve")}`);
  const version1 = cgroups.find(([point]) => basename(point) === "memory");
  const [, path] = version1 ?? cgroups[0];
  lab.tellJanitor(`cgroup ${path}`);
  createCgroup(path);
  writeFileSync(join(path, version1 ? "memory.limit_in_bytes" : "memory.max"), String(SHIPPED_MB * 2 ** 20));
  return ["sh", "-c", 'echo $$ > "$0" && exec env "$@"', join(path, "cgroup.procs"), `NODE_OPTIONS=${NODE_OPTIONS}`];
}

/** The command that runs one of the benchmark's own programs. */
export function script(name: string, ...args: (string | number)[]) {
  const path = fileURLToPath(new URL(name, import.meta.url));
  return [...(name.endsWith(".ts") ? TSX : [process.execPath]), path, ...args.map(String)];
}

/** User and system time, of a process and of the children that it has waited for. */
export function cpuSeconds(pid: number) {
  const fields = readFileSync(`/proc/${pid}/stat`, "utf8").split(") ")[1].split(" ");
  return fields.slice(11, 15).reduce((sum, ticks) => sum + Number(ticks), 0) / 100;
}

/** The same for a process alone, to well under a millisecond. */
export function exactCpuMs(pid: number) {
  const ofThread = (id: string) => Number.parseInt(readFileSync(`/proc/${pid}/task/${id}/schedstat`, "utf8"), 10);
  return readdirSync(`/proc/${pid}/task`).reduce((sum, id) => sum + ofThread(id), 0) / 1e6;
}

/** Resident memory: now, or the most that it has been. */
export function residentMb(pid: number, field: "VmRSS" | "VmHWM" = "VmRSS") {
  return (
    (Number(new RegExp(`${field}:\\s+(\\d+)`).exec(readFileSync(`/proc/${pid}/status`, "utf8"))?.[1]) * 1024) / 1e6
  );
}
