import { buildExecutable } from "../binary/executable.ts";
import { batchJob, firstConnection, runToEnd } from "../gate/first-packet.ts";
import { startAgent, startServe } from "../lab/allocwatch.ts";
import { PACKETS } from "../lab/enforcing.ts";
import { job, task } from "../lab/jobs.ts";
import type { Lab } from "../lab/lab.ts";
import { startNode } from "../lab/node.ts";
import { startNomad } from "../lab/nomad.ts";
import { program } from "../lab/programs.ts";
import { until } from "../lab/until.ts";
import { row, seconds, times } from "./rows.ts";

const COUNT = 200;
const POLICIES = {
  db: "{ select: { job: db }, ingress: [{ from: [{ job: governed }], ports: [sql] }] }",
  governed: "{ select: { job: governed }, egress: [{ to: [{ job: db }], ports: [sql] }] }",
};

/**
 * A batch job's allocations, all on one node's bridge, each connect once to a database on another node, and end. The
 * gate and the agents run in both rounds. A connection counts only if its first packet got through.
 */
export async function shortJobRows(lab: Lab) {
  const [nomad, { path }, busybox] = await Promise.all([startNomad(lab), buildExecutable(lab), program("busybox")]);
  await program("nft");
  const argv = [path];
  const machine = await lab.machine("service");
  const serve = await startServe(lab, { argv, machine, env: nomad.env, args: ["--policies"] });
  const [callers, database] = await Promise.all([1, 2].map(() => startNode(nomad, { gate: argv })));
  for (const node of [callers, database]) await startAgent(node, { argv, args: ["--enforce"], env: serve.env });

  const [command, ...args] = [...PACKETS, "listen", "5432"];
  const tasks = [task("raw_exec", { command, args }, { Resources: { CPU: 10, MemoryMB: 128 } })];
  const [db] = await nomad.run(job("db", { node: database.name, network: "bridge", ports: { sql: 5432 }, tasks }));
  const target = { ip: database.address, port: db.AllocatedResources.Shared.Ports[0].Value };
  const script = firstConnection(target, busybox);
  await until(() => callers.machine.run(["sh", "-c", script]).then(() => true), "the database to listen");

  async function round(id: string) {
    const startedMs = Date.now();
    const ended = await runToEnd(nomad, batchJob(id, callers, "bridge", script, { count: COUNT }), 600_000);
    const lastMs = Math.max(...ended.map(({ TaskStates }) => Date.parse(TaskStates.main.FinishedAt)));
    return {
      ms: lastMs - startedMs,
      connected: ended.filter(({ ClientStatus }) => ClientStatus === "complete").length,
    };
  }

  const open = await round("open");
  // Nomad takes networks down under the same lock under which it would set up the next round's.
  await until(async () => (await callers.machine.run(["ls", "/run/netns"])) === "", "the networks to go", 600_000);
  for (const [name, policy] of Object.entries(POLICIES)) {
    await nomad.api.put(`/v1/var/allocwatch/policies/${name}`, { Items: { policy } });
  }
  await until(async () => {
    const { policies, nodes } = await serve.api.get("/v1/policies");
    return policies.length === 2 && nodes.every(({ current }) => current);
  }, "the policies to be in force");
  const governed = await round("governed");
  row(
    `${COUNT} short governed allocations, against the same with no policy`,
    `${governed.connected} connect (${open.connected} with no policy); ${times(governed.ms, open.ms)} (${seconds(governed.ms)} against ${seconds(open.ms)})`,
  );
}
