import assert from "node:assert/strict";
import { rmSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { until } from "../lab/until.ts";
import type { Fact } from "./history.ts";
import { FORGED, garbage, victim } from "./lies.ts";
import type { Fault } from "./run.ts";
import type { Tampering } from "./tap.ts";

const isInConsul = ({ services }: Fact) => services.some((service) => service.startsWith("consul "));

export const consulDown: Fault = {
  name: "Consul down",
  stale: true,
  // A server that leads again before its agents have rejoined drops their nodes. They then register service by service.
  reregisters: isInConsul,
  async inject({ consul, seenStale, workload }) {
    await consul.process.kill();
    await Promise.all([seenStale(), workload.advance()]);
    return () => consul.process.start();
  },
};

export const consulFrozen: Fault = {
  name: "Consul frozen",
  stale: true,
  async inject({ consul, seenStale }) {
    consul.process.pause();
    await seenStale();
    return () => consul.process.resume();
  },
};

function tampered(how: string, stale: boolean, tampering: Tampering): Fault {
  return {
    name: `Consul ${how}`,
    stale,
    async inject({ consulRelay: relay, workload, seenStale, nomad }) {
      const before = relay.tampered;
      relay.tampering = tampering;
      const [{ job }] = await Promise.all([workload.run("consul"), stale && seenStale()]);
      await until(() => relay.tampered >= before + 3, "some answers to be spoiled");
      await nomad.stop(job);
      return () => {
        relay.tampering = {};
      };
    },
  };
}

export const consulSlow = tampered("slow", false, { hold: () => sleep(2_000) });
export const consulGarbage = tampered("answering garbage", true, { rewrite: garbage() });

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
  reregisters: isInConsul,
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
  reregisters: isInConsul,
  async inject({ grantConsul, workload }) {
    await grantConsul('node_prefix "" { policy = "read" }');
    await workload.run("consul");
    await workload.advance();
    await workload.stop();
    return () => grantConsul();
  },
};
