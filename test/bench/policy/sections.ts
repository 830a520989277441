// The sections `policies/NODES/NETWORK/SHAPE`. BENCH_ONLY=write,each-job/restart takes only some of the measures, of
// every shape or of one.

import type { Lab } from "../../lab/lab.ts";
import { count } from "../rows.ts";
import type { Section } from "../section.ts";
import { type Layout, startCluster } from "./cluster.ts";
import { comebackRow, delayRow, inForce, memoryOf, memoryRow, startRows, writeRow } from "./measures.ts";
import { SHAPES } from "./shapes.ts";
import { surveyRows } from "./surveys.ts";
import { manyPolicyRows, scanRow, startTenants, widePeerRows } from "./tenants.ts";

const MEASURES = ["write", "start", "delay", "memory", "takeover", "restart"];
const asked = process.env.BENCH_ONLY?.split(",") ?? MEASURES;
const wanted = new Set(asked.map((name) => name.split("/").at(-1)));
const unknown = [...wanted].find((name) => !MEASURES.includes(name));
if (unknown !== undefined) throw new Error(`BENCH_ONLY has ${unknown}. Choose from ${MEASURES.join(", ")}.`);

/** The CPU time of a start, by the name of its section. */
const startCpuMs = new Map<string, number>();

/** Measures the feed alone, and then the service with no agents. Then the agents join. */
async function startWithBaselines(lab: Lab, layout: Layout) {
  const cluster = await startCluster(lab, layout);
  const alone = { memory: null, restartMs: 0, takeoverMs: 0 };
  if (wanted.has("memory")) {
    // It starts twice, since a service that has loaded its records from Redis, as the others do, holds more.
    const feedAlone = () => cluster.serve(cluster.redis.env, [], { confined: true });
    await (await feedAlone()).process.stop();
    cluster.service = await feedAlone();
    if (wanted.has("delay")) await delayRow(cluster, `the feed alone on ${count(layout.nodes)} nodes`);
    alone.memory = await memoryOf(cluster.service);
    await cluster.service.process.stop();
  }
  await cluster.start();
  if (wanted.has("takeover")) alone.takeoverMs = (await cluster.takeOver()).tookMs;
  if (wanted.has("restart")) alone.restartMs = (await cluster.restart()).tookMs;
  await cluster.join();
  return { cluster, alone };
}

async function measureShape({ cluster, alone }: Awaited<ReturnType<typeof startWithBaselines>>, shape: string) {
  const nameAt = (nodes: number) => `${nodes}/${cluster.network}/${shape}`;
  const name = nameAt(cluster.nodes);
  const takes = (measure: string) => asked.includes(measure) || asked.includes(`${shape}/${measure}`);
  await cluster.delete(cluster.policies);
  await inForce(cluster, []);
  const policies = SHAPES[shape].policies(cluster.nodes);
  cluster.policies = policies;
  const earlier = policies.slice(takes("write") ? 1 : 0);
  await cluster.write(earlier);
  await inForce(cluster, earlier);

  if (takes("write")) await writeRow(cluster, name, policies[0]);
  if (takes("start")) startCpuMs.set(name, await startRows(cluster, name, startCpuMs.get(nameAt(cluster.nodes / 10))));
  if (takes("delay")) await delayRow(cluster, name);
  if (takes("memory")) await memoryRow(cluster, name, alone.memory);
  if (takes("takeover")) comebackRow(`A takeover, ${name}`, await cluster.takeOver(), alone.takeoverMs);
  if (takes("restart")) comebackRow(`A restart, ${name}`, await cluster.restart(), alone.restartMs);
}

export const POLICY_SECTIONS: Record<string, Section> = {
  "tenants/scan": { rig: startTenants, onlyWhenNamed: true, run: scanRow },
  "tenants/wide": { rig: startTenants, onlyWhenNamed: true, run: widePeerRows },
  "tenants/many": { rig: startTenants, onlyWhenNamed: true, run: manyPolicyRows },
};
for (const nodes of [100, 1_000]) {
  const rig = (lab: Lab) => startCluster(lab, { nodes, network: "bridge", namespaces: 1 });
  POLICY_SECTIONS[`surveys/${nodes}`] = { rig, onlyWhenNamed: true, run: surveyRows };
  for (const network of ["bridge", "cluster"] as const) {
    const rigs = new Map<number, Section["rig"]>();
    for (const [shape, { namespaces }] of Object.entries(SHAPES)) {
      if (!rigs.has(namespaces)) rigs.set(namespaces, (lab) => startWithBaselines(lab, { nodes, network, namespaces }));
      POLICY_SECTIONS[`policies/${nodes}/${network}/${shape}`] = {
        rig: rigs.get(namespaces),
        onlyWhenNamed: true,
        run: (rig: Parameters<typeof measureShape>[0]) => measureShape(rig, shape),
      };
    }
  }
}
