import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import type { Process } from "../lab/process.ts";
import { until } from "../lab/until.ts";
import type { Meddling } from "./doorway.ts";
import { FORGED, garbage, victim } from "./lies.ts";
import type { Fault, Scene } from "./run.ts";

/** Most callers are on the first node, and the database is on the second. */
const SIDES = ["the callers'", "the database's"];

/**
 * The agent stays away until the service has judged it silent. The run's packets flow all the while, so they show
 * whether that cuts an allowed caller, or lets in a stranger that the agent has never heard of.
 */
function silent(how: string, silence: (agent: Process) => Promise<() => unknown>): Fault[] {
  return SIDES.map((side, n) => ({
    name: `agent ${how} on ${side} node`,
    stale: true,
    async inject({ nodes, replicas, traffic, seenStale, workload }) {
      const { id, agent } = nodes[n];
      const mend = await silence(agent.process);
      const { ModifyIndex } = await traffic.changePolicy();
      await seenStale();
      for (const { api } of replicas) {
        const policy = await until(async () => {
          const list = await api.get("/v1/policies");
          const isSilent = list.nodes.some((node) => node.id === id && node.state === "silent");
          return isSilent && list.policies.find(({ modifyIndex }) => modifyIndex === ModifyIndex);
        }, "the agent to count as silent");
        assert.equal(policy.state, "pending", "a change that the silent agent lacks is not said to be pending");
      }
      await Promise.all([traffic.sendFromNewStrangers(), workload.advance()]);
      return mend;
    },
  }));
}

export const agentDead = silent("dead", async (agent) => {
  await agent.kill();
  return () => agent.start();
});

/** Its connections stay open, and it wakes with old updates waiting on them. */
export const agentHung = silent("hung", async (agent) => {
  agent.pause();
  return () => agent.resume();
});

function spoiled(how: string, stale: boolean, spoiler: (scene: Scene) => Promise<Meddling["spoil"]>): Fault {
  return {
    name: `agent ${how}`,
    stale,
    async inject(scene) {
      const { agentWire, workload, nodes, nomad } = scene;
      const before = agentWire.spoiled;
      agentWire.spoil = await spoiler(scene);
      const [{ job }] = await Promise.all([workload.run("agent", { node: nodes[0].name }), stale && scene.seenStale()]);
      await until(() => agentWire.spoiled >= before + 3, "some reports to be spoiled");
      await nomad.stop(job);
      return () => {
        agentWire.spoil = null;
      };
    },
  };
}

export const agentSlow = spoiled("slow", false, async () => (body) => sleep(2_000, body));

export const agentGarbage = spoiled("sending garbage", true, async () => garbage());

export const agentForging = spoiled("claiming another node's allocation", false, async (scene) => {
  const { id, node } = await victim(scene, "cni");
  const forged = { id, interfaces: [{ name: "eth0", addresses: [FORGED], scope: null }], tasks: [] };
  return (body, nodeId) => {
    const report = JSON.parse(body);
    return nodeId === node.id ? body : JSON.stringify({ ...report, allocations: [...report.allocations, forged] });
  };
});
