// What one tenant, or one scan, can cost everyone else: 10,000 allocations on `bridge`, with all agents.

import type { Lab } from "../../lab/lab.ts";
import { until } from "../../lab/until.ts";
import { bytes, count, ms, row, seconds } from "../rows.ts";
import { nodeAddress, numberOf } from "../stand-in/shape.js";
import { vitalsText, withVitals } from "../vitals.ts";
import { AGENT_TOKEN } from "./agents.ts";
import { type Cluster, type PolicyText, startCluster } from "./cluster.ts";

/** The jobs of this namespace are on every node. */
const TENANT = "team-1";
const [PEERS, POLICIES, DENIALS] = [256, 5_000, 2_000];

const range = <T>(length: number, item: (n: number) => T) => Array.from({ length }, (_, n) => item(n));
const widePeer = (n: number) => ({ namespace: "*", job: ["*", `x${n}`] });

export async function startTenants(lab: Lab) {
  const cluster = await startCluster(lab, { nodes: 100, network: "bridge", namespaces: 2 });
  await cluster.start();
  await cluster.join();
  return cluster;
}

/** Writes a tenant's policies, and tells what the service made of them, and at what cost. */
async function writeRow(cluster: Cluster, measure: string, policies: PolicyText[], isRead = (_list) => true) {
  const { agents, service } = cluster;
  await agents.begin();
  const vitals = await withVitals(cluster, service, async () => {
    await cluster.write(policies);
    const list = await until(async () => {
      await agents.settled({ quietMs: 1_000 });
      const list = await service.api.get(`/v1/policies?namespace=${TENANT}`);
      return list.policies.length > 0 && isRead(list) && list;
    }, "the policies to be read");
    return { ...list, tally: await agents.settled({ quietMs: 1_000 }) };
  });
  const { policies: read, problems, tally } = vitals.result;
  const [refusal] = [...read.flatMap(({ mistakes }) => mistakes), ...problems];
  const outcome = `${count(read.filter(({ mode }) => mode !== null).length)} in force${refusal ? ` ("${refusal.message}")` : ""}`;
  row(measure, `${outcome}; ${bytes(tally.bytes)} sent, ${seconds(vitals.cpuMs)} of CPU; ${vitalsText(vitals)}`);
}

async function clear(cluster: Cluster, policies: PolicyText[]) {
  await cluster.delete(policies);
  await until(async () => (await cluster.service.api.get("/v1/policies")).policies.length === 0, "no policies");
  await cluster.agents.settled({ quietMs: 500 });
}

export async function widePeerRows(cluster: Cluster) {
  const ways = {
    [`${PEERS} wide peers in one rule`]: [{ from: range(PEERS, widePeer) }],
    [`${PEERS} wide peers in a rule each`]: range(PEERS, (n) => ({ from: [widePeer(n)] })),
    // As many lists as a namespace may have.
    [`${PEERS} wide peers in 32 rules`]: range(32, (n) => ({ from: range(8, (i) => widePeer(8 * n + i)) })),
  };
  for (const [measure, ingress] of Object.entries(ways)) {
    const policies = [{ namespace: TENANT, name: "wide", body: { select: {}, ingress } }];
    await writeRow(cluster, measure, policies);
    if (ingress.length === 32) row("A restart with those", seconds((await cluster.restart()).tookMs));
    await clear(cluster, policies);
  }
}

export async function manyPolicyRows(cluster: Cluster) {
  const policyOf = (namespace: string, n: number) => {
    const body = { select: { job: `job-${n}` }, ingress: [{ from: [{ job: `job-${n + 2}` }] }] };
    return { namespace, name: `job-${n}`, body };
  };
  const policies = range(POLICIES, (n) => policyOf(TENANT, n));
  await writeRow(cluster, `${count(POLICIES)} policies of one team`, policies, ({ problems }) => problems.length > 0);

  const { agents, nodes } = cluster;
  await agents.begin();
  const another = policyOf("default", POLICIES);
  await cluster.write([another]);
  row("Another team's new `select`", `${bytes((await agents.settled({ changed: nodes })).mostBytes)} to each node`);
  await clear(cluster, [...policies, another]);
}

export async function scanRow(cluster: Cluster) {
  const { service, fleet } = cluster;
  const [target] = fleet.placed;
  const policies = [{ namespace: target.namespace, name: "closed", body: { select: {}, ingress: [] } }];
  await cluster.write(policies);
  await cluster.agents.settled({ changed: cluster.nodes, quietMs: 500 });

  const denialOf = (peer: string, port: number) => {
    const subject = { allocation: target.id };
    const lastSeen = new Date().toISOString();
    return { subject, direction: "ingress", mode: "enforce", peer, protocol: "tcp", port, packets: 1, lastSeen };
  };
  const headers = { authorization: `Bearer ${AGENT_TOKEN.ALLOCWATCH_AGENT_TOKEN}`, "content-type": "application/json" };
  const report = async (denials: object[]) => {
    const { index } = await service.api.get("/v1/status");
    const addresses = [nodeAddress(numberOf(target.nodeId))];
    const state = { index, settled: index, awaited: [], staleMs: 0, gate: true, unenforced: [], error: null };
    const body = JSON.stringify({ enforcing: true, ...state, addresses, denials });
    const startedAt = performance.now();
    const answer = await service.api.fetch(`/v1/node/${target.nodeId}/enforcement`, { method: "PUT", headers, body });
    if (!answer.ok) throw new Error(await answer.text());
    return performance.now() - startedAt;
  };
  await report([denialOf("192.0.2.1", 5432)]);
  const vitals = await withVitals(cluster, service, () =>
    report(range(DENIALS, (n) => denialOf(nodeAddress(7), n + 1))),
  );
  const { denials } = await service.api.get("/v1/policies/denials");
  const older = denials.filter(({ port }) => port === 5432).length;
  const lines = `${denials.length - older} line(s), and the older denial is ${older > 0 ? "kept" : "GONE"}`;
  const cost = `${ms(vitals.result)}, ${ms(vitals.cpuMs)} of CPU`;
  row(`A scan of ${count(DENIALS)} denials`, `${cost}; ${lines}; ${vitalsText(vitals)}`);
  await clear(cluster, policies);
}
