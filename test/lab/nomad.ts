import { join } from "node:path";
import { Api, type TlsFiles } from "./http.ts";
import type { Lab } from "./lab.ts";
import type { Machine } from "./machine.ts";
import type { Env, Process } from "./process.ts";
import { program } from "./programs.ts";
import { until } from "./until.ts";

export interface NomadOptions {
  servers?: number;
  /** HCL that Nomad merges over the lab's own settings, on each server. */
  config?: string;
  /** Turns ACLs on and bootstraps them: see `Nomad.token`. */
  acl?: boolean;
  /** Turns on mutual TLS for HTTP, on servers and clients. */
  tls?: TlsFiles;
}

export interface NomadAgent {
  machine: Machine;
  process: Process;
  api: Api;
  rpcAddress: string;
  dataDir: string;
}

interface Job {
  ID: string;
  Namespace?: string;
}

interface Group {
  Name: string;
  Count?: number;
  Tasks: { Name: string; Lifecycle?: object }[];
}

/** Gives a machine a Nomad agent's ports and files. */
export async function prepareAgent(machine: Machine, { acl, tls }: NomadOptions) {
  const { address, name } = machine;
  const [http, rpc, serf] = [await machine.port(4646), await machine.port(4647), await machine.port(4648)];
  const dataDir = join(machine.directory, "nomad");
  const api = new Api(machine.lab, `${tls ? "https" : "http"}://${address}:${http}`, tls);
  const base = `
    name = "${name}"
    data_dir = "${dataDir}"
    bind_addr = "${address}"
    disable_update_check = true
    ports { http = ${http}, rpc = ${rpc}, serf = ${serf} }
    advertise { http = "${address}", rpc = "${address}", serf = "${address}" }
    acl { enabled = ${Boolean(acl)} }
    # Nothing listens here. The default would find the user's own Consul.
    consul { address = "unix://${machine.directory}/no-consul", auto_advertise = false, server_auto_join = false, client_auto_join = false }
    ${tls ? `tls { http = true, verify_https_client = true, ca_file = "${tls.ca}", cert_file = "${tls.cert}", key_file = "${tls.key}" }` : ""}`;

  async function start(configs: (string | undefined)[], ready: () => unknown): Promise<NomadAgent> {
    const files = [base, ...configs].filter(Boolean).map((hcl, n) => machine.write(`nomad-${n}.hcl`, `${hcl}\n`));
    const argv = [await program("nomad"), "agent", ...files.map((file) => `-config=${file}`)];
    return { machine, api, dataDir, rpcAddress: `${address}:${rpc}`, process: await machine.start(argv, { ready }) };
  }
  return { api, serfAddress: `${address}:${serf}`, start };
}

/** Starts the servers of a cluster, each on its own machine. Clients come from `startNode`. */
export async function startNomad(lab: Lab, options: NomadOptions = {}) {
  const prepared: Awaited<ReturnType<typeof prepareAgent>>[] = [];
  while (prepared.length < (options.servers ?? 1)) {
    prepared.push(await prepareAgent(await lab.machine(lab.uniqueName("server")), options));
  }
  const role = `
    server {
      enabled = true
      bootstrap_expect = ${prepared.length}
      # A busy machine must not lose its nodes. Tests of lost nodes set their own.
      heartbeat_grace = "2m"
      server_join { retry_join = ${JSON.stringify(prepared.map((each) => each.serfAddress))}, retry_interval = "1s" }
    }`;
  const servers = await Promise.all(
    prepared.map(({ api, start }) => start([role, options.config], () => api.text("/v1/status/leader?stale"))),
  );
  const nomad = new Nomad(lab, servers, options);
  // A client that registers before the keyring exists backs off for a quarter of a minute.
  await servers[0]?.process.until(
    async () => (await nomad.api.get("/.well-known/jwks.json")).keys?.length,
    "a keyring",
  );
  if (options.acl) {
    nomad.token = (await nomad.api.put("/v1/acl/bootstrap")).SecretID;
    for (const { api } of servers) api.headers["X-Nomad-Token"] = nomad.token;
  }
  return nomad;
}

export class Nomad {
  /** The first server's; assign another's when that one is down. */
  api: Api;
  /** The management token, when ACLs are on. */
  token = "";

  constructor(
    readonly lab: Lab,
    readonly servers: NomadAgent[],
    readonly options: NomadOptions,
  ) {
    this.api = (servers[0] as NomadAgent).api;
  }

  /** The standard variables that lead to this cluster, without a token. */
  get env(): Env {
    const { tls } = this.options;
    return {
      NOMAD_ADDR: this.api.url,
      NOMAD_CACERT: tls?.ca,
      NOMAD_CLIENT_CERT: tls?.cert,
      NOMAD_CLIENT_KEY: tls?.key,
      NOMAD_TLS_SERVER_NAME: tls?.servername,
    };
  }

  async leader() {
    return until(async () => {
      const address = await this.api.get("/v1/status/leader");
      return this.servers.find((server) => server.rpcAddress === address);
    });
  }

  parse(hcl: string) {
    return this.api.put("/v1/jobs/parse", { JobHCL: hcl, Canonicalize: true });
  }

  submit(job: Job) {
    return this.api.put("/v1/jobs", { Job: job });
  }

  /** Submits a service job, and resolves with its allocations once all their main tasks run this version of it. */
  async run(job: Job & { TaskGroups: Group[] }, timeoutMs?: number) {
    await this.submit(job);
    const { Version } = await this.api.get(pathOf(job));
    const count = job.TaskGroups.reduce((sum, group) => sum + (group.Count ?? 1), 0);
    // Nomad calls an allocation running as soon as any one of its tasks is.
    const hasStarted = ({ ClientStatus, TaskGroup, TaskStates }) =>
      ClientStatus === "running" &&
      job.TaskGroups.find(({ Name }) => Name === TaskGroup)?.Tasks.every(
        ({ Name, Lifecycle }) => Lifecycle || TaskStates[Name].Events.some(({ Type }) => Type === "Started"),
      );
    const stubs = await until(
      async () => {
        const all = await this.allocations(job);
        const running = all.filter(
          (stub) => stub.JobVersion === Version && stub.DesiredStatus === "run" && hasStarted(stub),
        );
        if (running.length >= count) return running;
        throw new Error(await this.#explain(job, all));
      },
      `job ${job.ID} to run`,
      timeoutMs,
    );
    return Promise.all(stubs.map((stub) => this.allocation(stub.ID)));
  }

  /** The stubs of a job's allocations, dead ones included, by name. */
  async allocations(job: Job) {
    const stubs = await this.api.get(pathOf(job, "/allocations"));
    return [...stubs].sort((a, b) => a.Name.localeCompare(b.Name));
  }

  allocation(id: string) {
    return this.api.get(`/v1/allocation/${id}`);
  }

  stop(job: Job) {
    return this.api.delete(pathOf(job));
  }

  purge(job: Job) {
    return this.api.delete(`${pathOf(job)}&purge=true`);
  }

  /** Resolves once the task `main` of a stopped allocation is sitting out its shutdown_delay. */
  inShutdownDelay(id: string) {
    return until(async () =>
      /shutdown delay/i.test(JSON.stringify((await this.allocation(id)).TaskStates.main.Events)),
    );
  }

  createNamespace(name: string, meta?: Record<string, string>) {
    return this.api.put(`/v1/namespace/${name}`, { Name: name, Meta: meta });
  }

  async #explain(job: Job, stubs: { TaskStates?: Record<string, { Events: { DisplayMessage: string }[] }> }[]) {
    const events = stubs.flatMap((stub) => Object.values(stub.TaskStates ?? {}).flatMap((task) => task.Events ?? []));
    if (stubs.length > 0) return events.map((event) => event.DisplayMessage).join("; ");
    const evaluations: { FailedTGAllocs: unknown }[] = await this.api.get(pathOf(job, "/evaluations"));
    return `nothing was placed: ${JSON.stringify(evaluations.map((evaluation) => evaluation.FailedTGAllocs))}`;
  }
}

function pathOf(job: Job, rest = "") {
  return `/v1/job/${encodeURIComponent(job.ID)}${rest}?namespace=${job.Namespace ?? "default"}`;
}
