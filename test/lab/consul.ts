import { join } from "node:path";
import { Api } from "./http.ts";
import type { Lab } from "./lab.ts";
import type { Machine } from "./machine.ts";
import { program } from "./programs.ts";

export interface ConsulOptions {
  /** HCL that Consul merges over the lab's own settings. */
  config?: string;
  /** What the lab's own requests, and Nomad's, carry when `config` turns ACLs on. */
  token?: string;
}

async function startAgent(machine: Machine, role: object, { config = "", token }: ConsulOptions) {
  const ports = {
    http: await machine.port(8500),
    server: await machine.port(8300),
    serf_lan: await machine.port(8301),
    serf_wan: -1,
    dns: -1,
  };
  const dataDir = join(machine.directory, "consul");
  const settings = {
    // Unlike the Nomad node's name, as it may be in a real cluster.
    node_name: `consul-${machine.name}`,
    data_dir: dataDir,
    bind_addr: machine.address,
    client_addr: machine.address,
    disable_update_check: true,
    ports,
    ...role,
  };
  const files = [machine.write("consul.json", JSON.stringify(settings)), machine.write("consul.hcl", config)];
  const api = new Api(machine.lab, `http://${machine.address}:${ports.http}`);
  if (token) api.headers["X-Consul-Token"] = token;
  const process = await machine.start(
    [await program("consul"), "agent", ...files.map((file) => `-config-file=${file}`)],
    {
      ready: () => api.get("/v1/status/leader"),
      // On a busy machine, a Consul 1.7 client with ACLs can look at its list of servers before it has made one.
      knownCrash: /nil pointer dereference.*monitorACLMode/s,
    },
  );
  return { machine, process, api, dataDir, token, serfAddress: `${machine.address}:${ports.serf_lan}` };
}

export type Consul = Awaited<ReturnType<typeof startConsul>>;

/** Starts one Consul server on its own machine. */
export async function startConsul(lab: Lab, options: ConsulOptions = {}) {
  const role = { server: true, bootstrap: true, performance: { raft_multiplier: 1 } };
  const server = await startAgent(await lab.machine(lab.uniqueName("consul")), role, options);
  return {
    ...server,
    env: { CONSUL_HTTP_ADDR: server.api.url },
    /** Nomad clients that shared one Consul agent would remove each other's services. */
    startClient: (machine: Machine, config = options.config) =>
      startAgent(machine, { retry_join: [server.serfAddress], retry_interval: "1s" }, { ...options, config }),
  };
}
