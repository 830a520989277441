import { createHash } from "node:crypto";
import { Cluster } from "../../src/policy/cluster.ts";
import { parsePolicy } from "../../src/policy/parse.ts";
import { policyKey } from "../../src/policy/policy.ts";
import { address, record } from "../model/samples.ts";

/** The report of an agent that enforces, and has no rules yet. */
export const REPORT = {
  enforcing: true,
  index: null,
  version: null,
  gate: true,
  addresses: [],
  guards: [],
  unenforced: [],
  error: null,
};

export const DB_POLICY = "select: { job: db }\ningress:\n  - from: [{ job: api }]\n    ports: [5432]\n";

/** Node `n1` is called `worker-1`, and is at 192.0.2.1. */
export function node(number: number) {
  return { id: `n${number}`, name: `worker-${number}`, address: `192.0.2.${number}`, datacenter: "dc1" };
}

/** An allocation of the job that starts its ID. An address in 172/8 is node-scoped. `ports` maps labels to [port, hostPort]. */
export function workload(id: string, nodeNumber: number, ips: string[], { ports = {}, ...fields } = {}) {
  const job = id.replace(/-?\d+$/, "");
  const host = node(nodeNumber);
  return record(id, {
    job,
    name: `${job}.web[0]`,
    node: host,
    addresses: ips.map((ip) => address(ip, { scope: ip.startsWith("172.") ? "node" : "cluster" })),
    ports: Object.entries(ports).map(([label, [port, hostPort]]) => ({ label, port, hostPort, hostIp: host.address })),
    ...fields,
  });
}

export function enforcer(number: number, fields = {}) {
  const addresses = [node(number).address];
  return { state: "enforcing", gate: true, addresses, guards: [], knockedAt: [], unenforced: [], ...fields };
}

export function policy(name: string, text: string, namespace = "default") {
  const { policy, mistakes } = parsePolicy(text, { namespace, name, publishes: () => true });
  if (policy === null) throw new Error(JSON.stringify(mistakes));
  return policy;
}

/** A cluster whose nodes 1 to 3 enforce, with no change pending. */
export function clusterOf(records = [], policies = [], enforcers = [1, 2, 3].map((n) => [`n${n}`, enforcer(n)])) {
  const cluster = new Cluster((text) => createHash("sha256").update(text).digest("hex").slice(0, 12));
  for (const [id, row] of enforcers) cluster.setEnforcer(id, row);
  for (const each of records) cluster.setRecord(each.id, each);
  for (const each of policies) cluster.setPolicy(policyKey(each), each);
  cluster.takeConcerned();
  return cluster;
}
