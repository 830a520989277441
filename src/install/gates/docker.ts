import { join, resolve } from "node:path";
import { GATE_PATHS } from "../../agent/enforce/gate/install.ts";
import { readJson } from "../../http/json.ts";
import { Upstream } from "../../http/upstream.ts";
import type { FileEdit, Machine } from "../machine.ts";
import { valuesOf } from "../processes.ts";
import { GATE_DIRECTORY, jsonEdit, type NetworkMaker, parseSettings } from "./network-maker.ts";

interface Runtime {
  path?: string;
  runtimeArgs?: string[];
}

interface Daemon {
  "default-runtime"?: string;
  "data-root"?: string;
  runtimes?: Record<string, Runtime>;
}

export const DOCKER_RUNTIME = join(GATE_DIRECTORY, GATE_PATHS.docker);
const NAME = "allocwatch";
const HANDS_ON = "--runtime=";

export interface Docker extends NetworkMaker {
  /** Makes another runtime the default. At a reload, Docker does not notice a setting that has only been taken out. */
  stepAside(): FileEdit[];
  /** How many containers, running or not, were made with the gate. Docker can start one only while it knows the runtime. */
  containersWithGate(): number;
}

/** Whether a running Docker gives new containers the gate. One that does not answer may. */
export async function givesGate(socketPath: string): Promise<boolean> {
  const engine = new Upstream("docker", {
    endpoints: [{ origin: "http://docker", prefix: "", socketPath }],
    token: undefined,
  });
  try {
    const info = await engine.request({ route: "/info", signal: new AbortController().signal }, (body) =>
      readJson(body),
    );
    return (info as { DefaultRuntime?: string }).DefaultRuntime === NAME;
  } catch {
    return true;
  } finally {
    await engine.close();
  }
}

/** Docker runs the gate as its default runtime, which hands on to the one that was the default before. */
export function docker(machine: Machine): Docker | null {
  const { files } = machine;
  const running = machine.process("dockerd");
  const isInstalled = ["/usr/bin", "/usr/sbin", "/usr/local/bin"].some((bin) => files.exists(`${bin}/dockerd`));
  const flag = (name: string): string | undefined => valuesOf(running?.argv ?? [], name).at(-1);
  const path = resolve(running?.directory ?? "/", flag("config-file") ?? "/etc/docker/daemon.json");
  if (running === null && !isInstalled && !files.exists(path)) return null;
  const daemon = parseSettings<Daemon>(path, files.read(path) ?? "");
  const { "default-runtime": usual = "runc", runtimes = {}, ...rest } = daemon;

  function add(): FileEdit[] {
    if (usual === NAME) return [];
    const next = usual === "runc" ? { path: "runc" } : runtimes[usual];
    // Docker does not start with one setting both as a flag and in its file.
    if (next?.path === undefined || (flag("default-runtime") ?? flag("add-runtime")) !== undefined) {
      machine.notes.push(`Docker has no gate: give its default runtime a "path" in ${path} alone, and run this again.`);
      return [];
    }
    const handOn = usual !== "runc" && { runtimeArgs: [HANDS_ON + next.path, ...(next.runtimeArgs ?? [])] };
    const withGate = { ...runtimes, [NAME]: { path: DOCKER_RUNTIME, ...handOn } };
    return [jsonEdit(path, { ...daemon, "default-runtime": NAME, runtimes: withGate })];
  }

  const { [NAME]: gate, ...others } = runtimes;
  const earlier = Object.keys(others).find((name) => HANDS_ON + others[name]?.path === gate?.runtimeArgs?.[0]);

  function stepAside(): FileEdit[] {
    return usual === NAME ? [jsonEdit(path, { ...daemon, "default-runtime": earlier ?? "runc" })] : [];
  }

  function remove(): FileEdit[] {
    if (gate === undefined) return [];
    const defaultRuntime = usual === NAME ? earlier : daemon["default-runtime"];
    return [jsonEdit(path, { ...rest, "default-runtime": defaultRuntime, runtimes: others })];
  }

  function containersWithGate(): number {
    const containers = files.list(join(flag("data-root") ?? daemon["data-root"] ?? "/var/lib/docker", "containers"));
    return containers.filter((each) => files.read(`${each}/hostconfig.json`)?.includes(`"Runtime":"${NAME}"`)).length;
  }

  return { name: "Docker", running, verb: "reload", paths: [path], add, stepAside, remove, containersWithGate };
}
