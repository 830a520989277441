import { updated } from "../../src/agent/enforce/rules/updates.ts";
import { parsePolicy } from "../../src/policy/parse.ts";
import { address, record } from "../model/samples.ts";

/** The report of an agent that enforces, and has no rules yet. */
export const REPORT = {
  enforcing: true,
  index: null,
  settled: null,
  awaited: [],
  staleMs: 0,
  gate: true,
  addresses: [],
  unenforced: [],
  error: null,
  policies: [],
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

/** A group that Nomad has registered, and that does not run. */
export function registered(job: string, fields = {}) {
  return { namespace: "default", job, parentJob: null, group: "web", meta: {}, ports: [], ...fields };
}

/** A row of the table of nodes. */
export function listed(number: number) {
  return [`n${number}`, { name: node(number).name, address: node(number).address }];
}

export function enforcer(number: number, fields = {}) {
  const addresses = [node(number).address];
  return { state: "enforcing", gate: true, addresses, unenforced: [], ...fields };
}

export function policy(name: string, text: string, namespace = "default") {
  const { policy, mistakes } = parsePolicy(text, {
    namespace,
    name,
    publishes: () => true,
    operatorNamespace: "allocwatch",
  });
  if (policy === null) throw new Error(JSON.stringify(mistakes));
  return policy;
}

/** A policy in the operator's namespace. */
export const cluster = (name: string, text: string) => policy(name, text, "allocwatch");

/** A policy as the feed stores it. */
export function stored(policy) {
  return { namespace: policy.namespace, name: policy.name, createIndex: 1, modifyIndex: 1, mistakes: [], policy };
}

/** Reads the lines of one update as an agent does. */
export function readUpdate(text: string, before = null) {
  const changes = text
    .trim()
    .split("\n")
    .map((line) => JSON.parse(line));
  const end = changes.pop();
  return { ...end, changes, rules: updated(before, changes, end.index) };
}
