// The sections `surveys/NODES`: the matrix and previews, among policies that give each job a chain of its own.

import { until } from "../../lab/until.ts";
import { exactCpuMs } from "../rig.ts";
import { bytes, count, median, ms, row, times } from "../rows.ts";
import { ALLOCATIONS_PER_NODE, type Cluster } from "./cluster.ts";
import { SHAPES } from "./shapes.ts";

const [WARM_UP, CALLS] = [20, 21];

/** The CPU time of one call, by the measure and the number of nodes. */
const cpuMs = new Map<string, number>();

const previewOf = (name: string, policy: object | null) => ({
  method: "POST",
  headers: { "content-type": "application/json" },
  body: JSON.stringify({ namespace: "default", name, text: policy && JSON.stringify(policy) }),
});

const CALLS_BY_MEASURE = {
  "The matrix": ["/v1/policies/matrix", {}],
  "A preview that takes one peer from every job": ["/v1/policies/preview", previewOf("scrape", null)],
  "A preview that lets all reach all": [
    "/v1/policies/preview",
    previewOf("all", { select: {}, ingress: [{ from: [{}], ports: [9100] }] }),
  ],
} as const;

export async function surveyRows(cluster: Cluster) {
  const { nodes } = cluster;
  const policies = [...SHAPES["each-job"].policies(nodes), ...SHAPES.monitoring.policies(nodes)];
  await cluster.write(policies);
  await cluster.start();
  const { api, process: service } = cluster.service;
  await until(async () => (await api.get("/v1/status")).policies.count === policies.length, "the policies", 240_000);
  await cluster.rest();

  for (const [measure, [path, request]] of Object.entries(CALLS_BY_MEASURE)) {
    let size = 0;
    async function call() {
      const before = exactCpuMs(service.pid);
      const response = await api.fetch(path, request);
      const text = await response.text();
      const cost = exactCpuMs(service.pid) - before;
      const { links, changes } = JSON.parse(text);
      if (!(links ?? changes)?.length) throw new Error(text.slice(0, 1_000));
      size = text.length;
      return cost;
    }
    const costs = [];
    for (let n = 0; n < WARM_UP + CALLS; n++) costs.push(await call());
    // The mean, since only some calls pay for a collection of the heap.
    const cost = costs.slice(WARM_UP).reduce((a, b) => a + b) / CALLS;
    cpuMs.set(`${measure} ${nodes}`, cost);
    const tenth = cpuMs.get(`${measure} ${nodes / 10}`);

    const waits = [];
    for (let n = 0; n < CALLS; n++) waits.push(await longestWait(api, call()));
    const held = `the longest wait of a health check in one call: median ${ms(median(waits))}, at most ${ms(Math.max(...waits))}`;
    row(
      `${measure}, at ${count(nodes * ALLOCATIONS_PER_NODE)} allocations`,
      `${ms(cost)} of CPU${tenth ? `, ${times(cost, tenth)} that at a tenth` : ""}; ${bytes(size)}; ${held}`,
    );
  }
}

/** The feed shares the event loop with the health check, so it waits no longer. */
async function longestWait(api: Cluster["service"]["api"], work: Promise<unknown>) {
  let [working, longest] = [true, 0];
  const probe = async () => {
    while (working) {
      const startedAt = performance.now();
      await api.text("/healthz");
      longest = Math.max(longest, performance.now() - startedAt);
    }
  };
  await Promise.all([probe(), work.finally(() => (working = false))]);
  return longest;
}
