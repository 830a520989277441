import { randomUUID } from "node:crypto";
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { type Allocwatch, startAgent, startServe } from "../lab/allocwatch.ts";
import { macvlan } from "../lab/cni.ts";
import { startConsul } from "../lab/consul.ts";
import type { Lab } from "../lab/lab.ts";
import { type Node, startNode } from "../lab/node.ts";
import { startNomad } from "../lab/nomad.ts";
import { program } from "../lab/programs.ts";
import { until } from "../lab/until.ts";
import { type Meddling, openDoorway } from "./doorway.ts";
import { startStore } from "./store.ts";
import { startRelay, startTap } from "./tap.ts";

export interface ClusterOptions {
  sentinel: boolean;
  /** Whether Nomad gives up on a silent node after about a minute. */
  impatient: boolean;
}

export type Cluster = Awaited<ReturnType<typeof startCluster>>;

const CONSUL_RULES = 'service_prefix "" { policy = "read" }\nnode_prefix "" { policy = "read" }';

/** Three Nomad servers and Consul with ACLs, two nodes with enforcing agents, Redis, and two replicas of `serve`. */
export async function startCluster(lab: Lab, options: ClusterOptions) {
  // A node takes up to 40 s to leave a server that is frozen or cut off, and must not be lost meanwhile.
  const patience = options.impatient ? 'heartbeat_grace = "55s"\nmin_heartbeat_ttl = "3s"' : "";
  const [nomad, { consul, consulToken, grantConsul }, store] = await Promise.all([
    startNomad(lab, { servers: 3, acl: true, config: `server {\nevent_buffer_size = 2\n${patience}\n}` }),
    startGuardedConsul(lab),
    startStore(lab, options.sentinel),
  ]);

  const agentWire: Meddling = { spoil: null, spoiled: 0 };
  const doorways = [await openDoorway(lab, agentWire), await openDoorway(lab, agentWire)];
  const agentEnv = { ALLOCWATCH_AGENT_TOKEN: randomUUID() };
  const enforcing = { args: ["--enforce", "--addr", doorways.map(({ url }) => url).join()], env: agentEnv };
  /** The address of each allocation on Nomad's own bridge, as the kernel gave it. */
  const bridged = new Map<string, string>();
  const nodes: (Node & { agent: Allocwatch })[] = [];
  const cniLog = join(lab.directory, "cni.log");
  let ranges = 0;
  async function addNode() {
    // Nomad reports one of the two addresses, so the other is known only through the agent.
    const range = ++ranges;
    const plugin = { ...macvlan({ subnet: `10.60.${range}.0/24` }, { subnet: `10.61.${range}.0/24` }), type: "logged" };
    const node = await startNode(nomad, { consul, cni: { logged: [plugin] } });
    const script = `#!/bin/sh
      result=$(${await program("macvlan")}); status=$?
      [ "$CNI_COMMAND" = ADD ] && echo "$CNI_CONTAINERID" $result >> ${cniLog}
      echo "$result"; exit $status`;
    node.machine.write("cni-bin/logged", script, 0o755);
    nodes.push({ ...node, agent: await startAgent(node, enforcing) });
    return node;
  }

  const tokens: string[] = [];
  const grant = (namespace: string) =>
    nomad.api.put("/v1/acl/policy/allocwatch", {
      Name: "allocwatch",
      Rules: `namespace "${namespace}" {
          capabilities = ["read-job"]
          variables { path "allocwatch/policies/*" { capabilities = ["read", "list"] } }
        }
        node { policy = "read" }`,
    });
  async function issueToken() {
    const token = await nomad.api.put("/v1/acl/token", { Type: "client", Policies: ["allocwatch"] });
    tokens.push(token.SecretID);
    const file = lab.host.write("nomad-token", token.SecretID);
    return { file, revoke: () => nomad.api.delete(`/v1/acl/token/${token.AccessorID}`) };
  }
  await Promise.all([addNode(), addNode(), grant("*"), nomad.createNamespace("blue")]);
  const token = await issueToken();

  const servers = await Promise.all(
    nomad.servers.map(async (server) => {
      const { hostname: host, port } = new URL(server.api.url);
      return { ...server, tap: await startTap(lab, await lab.freePort(), { host, port: Number(port) }) };
    }),
  );
  const consulRelay = await startRelay(lab, () => consul.api.url);
  const shiftClock = (ms: number) => lab.host.write("clock-shift", String(ms));
  const env = {
    NODE_OPTIONS: `--import=${new URL("shifted-clock.js", import.meta.url)}`,
    CLOCK_SHIFT_FILE: shiftClock(0),
    NOMAD_ADDR: servers.map(({ tap }) => `http://127.0.0.1:${tap.port}`).join(),
    CONSUL_HTTP_ADDR: `${consulRelay.url}/consul`,
    CONSUL_HTTP_TOKEN: consulToken,
    REDIS_URL: store.url,
    ALLOCWATCH_LOG_LEVEL: "debug",
    ...agentEnv,
  };
  const args = ["--policies", "--nomad-token-file", token.file];
  const replicas = await Promise.all(doorways.map(({ port }) => startServe(lab, { env, args, port })));

  return {
    ...{ lab, nomad, servers, nodes, addNode, consul, store, replicas, consulRelay, agentWire },
    ...{ bridged, token, issueToken, grant, grantConsul, shiftClock },
    secrets: () => [...tokens, consulToken, agentEnv.ALLOCWATCH_AGENT_TOKEN],
    /** The replica that writes, and the other. */
    roles: () =>
      until(async () => {
        const roles = await Promise.all(replicas.map(async ({ api }) => (await api.get("/v1/status")).role));
        const [writer, standby] = roles[0] === "writer" ? replicas : [replicas[1], replicas[0]];
        return roles.sort().join() === "standby,writer" && { writer, standby };
      }, "one writer and one standby"),
    /** By allocation, what the CNI plugin gave each time that it was called. */
    cniResults() {
      const results = new Map([...bridged].map(([id, ip]) => [id, [[ip]]]));
      for (const line of existsSync(cniLog) ? readFileSync(cniLog, "utf8").split("\n") : []) {
        const id = line.slice(0, 36);
        const ips = [...line.matchAll(/"address": "([\d.]+)\//g)].map(([, ip = ""]) => ip);
        results.set(id, [...(results.get(id) ?? []), ips]);
      }
      return results;
    },
  };
}

async function startGuardedConsul(lab: Lab) {
  const master = randomUUID();
  const config = `primary_datacenter = "dc1"
    acl { enabled = true, default_policy = "deny", tokens { master = "${master}", agent = "${master}" } }`;
  const consul = await startConsul(lab, { config, token: master });
  const consulToken = randomUUID();
  const ids = { policy: "" };

  /** Sets our token's rules, and makes it anew in a Consul that has lost it. */
  async function grantConsul(Rules = CONSUL_RULES) {
    const policy = { Name: "allocwatch", Rules };
    const policies: { ID: string }[] = await consul.api.get("/v1/acl/policies");
    if (policies.some(({ ID }) => ID === ids.policy)) await consul.api.put(`/v1/acl/policy/${ids.policy}`, policy);
    else {
      ids.policy = (await consul.api.put("/v1/acl/policy", policy)).ID;
      await consul.api.put("/v1/acl/token", { SecretID: consulToken, Policies: [{ ID: ids.policy }] });
    }
    return true;
  }
  await until(() => grantConsul());
  return { consul, consulToken, grantConsul };
}
