import assert from "node:assert/strict";
import { rmSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import type { Process } from "../lab/process.ts";
import { until } from "../lab/until.ts";
import type { Fault, Scene } from "./run.ts";
import type { Tampering } from "./tap.ts";

interface Source {
  name: string;
  /** The kind of job that makes it answer. */
  kind: "consul" | "agent";
  process(scene: Scene): Process;
  relay(scene: Scene): Scene["agentRelay"];
}

const consul: Source = {
  name: "Consul",
  kind: "consul",
  process: (scene) => scene.consul.process,
  relay: (scene) => scene.consulRelay,
};

const agent: Source = {
  name: "agent",
  kind: "agent",
  process: (scene) => scene.nodes[0]?.agent.process as Process,
  relay: (scene) => scene.agentRelay,
};

function down(source: Source): Fault {
  return {
    name: `${source.name} down`,
    stale: true,
    async inject(scene) {
      await source.process(scene).kill();
      await Promise.all([scene.seenStale(), scene.workload.advance()]);
      return () => source.process(scene).start();
    },
  };
}

function frozen(source: Source): Fault {
  return {
    name: `${source.name} frozen`,
    stale: true,
    async inject(scene) {
      source.process(scene).pause();
      await scene.seenStale();
      return () => source.process(scene).resume();
    },
  };
}

function tampered(source: Source, how: string, stale: boolean, tampering: (scene: Scene) => Promise<Tampering>): Fault {
  return {
    name: `${source.name} ${how}`,
    stale,
    async inject(scene) {
      const relay = source.relay(scene);
      const before = relay.tampered;
      relay.tampering = await tampering(scene);
      const [{ job }] = await Promise.all([scene.workload.run(source.kind), stale && scene.seenStale()]);
      await until(() => relay.tampered >= before + 3, "some answers to be spoiled");
      await scene.nomad.stop(job);
      return () => {
        relay.tampering = {};
      };
    },
  };
}

const slow = (source: Source) => tampered(source, "slow", false, async () => ({ hold: () => sleep(2_000) }));

function garbage(source: Source) {
  const answers = ["<html>Welcome</html>", "{}", "[]", "null", "", '{"allocations":[{"id":'];
  let turn = 0;
  return tampered(source, "answering garbage", true, async () => ({
    rewrite: () => answers[turn++ % answers.length] ?? "",
  }));
}

/** A server that leads again before its agents have rejoined drops their nodes. They then register service by service. */
export const consulDown: Fault = { ...down(consul), reregisters: true };
export const [consulFrozen, consulSlow, consulGarbage] = [frozen, slow, garbage].map((of) => of(consul));
export const [agentDown, agentFrozen, agentSlow, agentGarbage] = [down, frozen, slow, garbage].map((of) => of(agent));

/** An address that nothing was ever given. */
const FORGED = "10.99.0.1";

/** An allocation of this kind on the second node, for the first to claim. */
async function victim({ replicas: [{ api }], nodes: [, node] }: Scene, kind: string) {
  return (await api.get(`/v1/allocations?node=${node?.name}&job=${kind}-*&state=running`)).allocations[0];
}

export const agentForging = tampered(agent, "claiming another node's allocation", false, async (scene) => {
  const { id, node } = await victim(scene, "cni");
  const forged = { id, interfaces: [{ name: "eth0", addresses: [FORGED], scope: null }], tasks: [] };
  return {
    rewrite(body, name) {
      const report = JSON.parse(body);
      return name === node.name ? body : JSON.stringify({ ...report, allocations: [...report.allocations, forged] });
    },
  };
});

export const consulForging: Fault = {
  name: "Consul node claiming another node's allocation",
  async inject(scene) {
    const { id, job } = await victim(scene, "consul");
    const [node] = scene.nodes;
    assert(node);
    // Straight into the catalog, since Nomad would take it out of the node's agent.
    const entry = { Node: `consul-${node.name}`, Address: node.address, SkipNodeUpdate: true };
    const ID = `_nomad-task-${id}-main-${job}-`;
    await scene.consul.api.put("/v1/catalog/register", { ...entry, Service: { ID, Service: job, Address: FORGED } });
    const witness = await scene.workload.run("consul", { node: node.name });
    await until(async () => (await scene.replicas[0].api.get(`/v1/allocation/${witness.id}`)).allocation.services[0]);
    return () => scene.consul.api.put("/v1/catalog/deregister", { Node: entry.Node, ServiceID: ID });
  },
};

export const consulEmptied: Fault = {
  name: "Consul restarted empty",
  passes: true,
  stale: true,
  reregisters: true,
  async inject({ consul, nodes, grantConsul, seenStale, workload }) {
    await consul.process.kill();
    rmSync(consul.dataDir, { recursive: true });
    await consul.process.start();
    await until(() => grantConsul());
    await Promise.all([seenStale(), workload.advance()]);
    return () => Promise.all(nodes.map(async (node) => node.consul?.api.put(`/v1/agent/join/${consul.serfAddress}`)));
  },
};

export const consulHidingNodes: Fault = {
  name: "Consul's ACLs hide nodes",
  stale: true,
  async inject({ grantConsul, seenStale, workload }) {
    await grantConsul('service_prefix "" { policy = "read" }');
    await Promise.all([workload.run("consul"), seenStale()]);
    return () => grantConsul();
  },
};

/** Consul before 1.11 hides them without a word. Giving the right back moves no index. */
export const consulHidingServices: Fault = {
  name: "Consul's ACLs hide services",
  reregisters: true,
  async inject({ grantConsul, workload }) {
    await grantConsul('node_prefix "" { policy = "read" }');
    await workload.run("consul");
    await workload.advance();
    await workload.stop();
    return () => grantConsul();
  },
};
