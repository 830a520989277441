import { createRequire } from "node:module";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { Api, type TlsFiles } from "./http.ts";
import type { Lab } from "./lab.ts";
import type { Machine } from "./machine.ts";
import type { Node } from "./node.ts";
import type { Env } from "./process.ts";
import { REPO } from "./programs.ts";

/** Runs a TypeScript file from any directory. */
export const TSX = [process.execPath, `--import=${pathToFileURL(createRequire(import.meta.url).resolve("tsx"))}`];

/** The command line: as global-setup.ts has bundled it for the tests, or else from its source. */
export const ALLOCWATCH = process.env.LAB_PROGRAM
  ? [process.execPath, process.env.LAB_PROGRAM]
  : [...TSX, join(REPO, "src/cli/main.ts")];

/** Where `startAgent` listens on a node that has its own network. */
export const AGENT_URL = "http://{address}:4657";

export interface AllocwatchOptions {
  /** Another build's command line, in place of `ALLOCWATCH`. */
  argv?: string[];
  args?: string[];
  env?: Env;
  port?: number;
  /** The path that must answer 200 before it counts as started, or false not to wait. */
  ready?: string | false;
  /** How to reach it when `args` turn TLS on. */
  tls?: TlsFiles;
}

export type Allocwatch = Awaited<ReturnType<typeof start>>;

async function start(machine: Machine, command: string[], port: number, options: AllocwatchOptions) {
  const { argv = ALLOCWATCH, args = [], env = {}, ready, tls } = options;
  const listen = `${machine.address}:${port}`;
  const api = new Api(machine.lab, `${tls ? "https" : "http"}://${listen}`, tls);
  const token = (command[0] === "agent" && env.ALLOCWATCH_AGENT_TOKEN) || env.ALLOCWATCH_TOKEN;
  if (token) api.headers.Authorization = `Bearer ${token}`;
  const open = machine.isolated && !token && !tls ? ["--no-auth"] : [];
  const process = await machine.start([...argv, ...command, "--listen", listen, ...open, ...args], {
    env,
    ready: ready ? () => api.text(ready).then(() => true) : undefined,
  });

  /** The sum of a metric's series that have these labels. A label may be matched by a pattern. */
  async function metric(name: string, labels: Record<string, string | RegExp> = {}) {
    const series = (await api.text("/metrics")).matchAll(new RegExp(`^${name}(\\{.*\\})? (\\S+)$`, "gm"));
    let sum = 0;
    for (const [, text = "", value] of series) {
      const actual = Object.fromEntries([...text.matchAll(/(\w+)="([^"]*)"/g)].map(([, key, label]) => [key, label]));
      const matches = Object.entries(labels).every(([key, wanted]) =>
        typeof wanted === "string" ? actual[key] === wanted : wanted.test(actual[key] ?? ""),
      );
      if (matches) sum += Number(value);
    }
    return sum;
  }
  return { process, api, url: api.url, port, env: { ALLOCWATCH_ADDR: api.url }, metric };
}

/** Starts `allocwatch serve`, on the host's loopback unless given a machine. */
export async function startServe(lab: Lab, options: AllocwatchOptions & { machine?: Machine }) {
  // The default address would be the user's own Nomad.
  if (!options.env?.NOMAD_ADDR) throw new Error("startServe needs env.NOMAD_ADDR");
  const port = options.port ?? (await lab.freePort());
  const serve = await start(options.machine ?? lab.host, ["serve"], port, { ready: "/readyz", ...options });
  /** The same service, as an agent asks it. */
  const asAgent = new Api(lab, serve.url, options.tls);
  const token = options.env.ALLOCWATCH_AGENT_TOKEN;
  if (token) asAgent.headers.Authorization = `Bearer ${token}`;
  return { ...serve, asAgent };
}

/** Starts `allocwatch agent` on a node. */
export async function startAgent(
  { machine, dataDir }: Pick<Node, "machine" | "dataDir">,
  options: AllocwatchOptions = {},
) {
  const port = options.port ?? (await machine.port(4657));
  // A node without its own /run would otherwise show the agent the user's own container engines.
  const sockets = machine.isolated ? "/run" : machine.directory;
  const env = {
    ALLOCWATCH_DOCKER_SOCKET: `${sockets}/docker.sock`,
    ALLOCWATCH_PODMAN_SOCKET: `${sockets}/podman/podman.sock`,
    ...options.env,
  };
  const ready = "/v1/client/allocations/net";
  return start(machine, ["agent", "--nomad-data-dir", dataDir], port, { ready, ...options, env });
}
