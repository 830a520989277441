import assert from "node:assert/strict";
import { until } from "../lab/until.ts";
import { writerStopped } from "./replica-faults.ts";
import type { Fault, Scene } from "./run.ts";

// Faults that break one allocation, one service name or one stored row. All else must go on, and stay fresh.

/** A job that starts now gets its address, in an answer that is not stale. */
async function othersGoOn({ workload, replicas }: Scene) {
  const { job } = await workload.run("nomad");
  for (const { api } of replicas) {
    await until(async () => {
      const { allocations, stale } = await api.get(`/v1/allocations?job=${job.ID}`);
      return !stale && allocations[0]?.addresses.length > 0;
    }, `a fresh address for ${job.ID}`);
  }
}

/** The next writer reads everything anew. */
async function replaceWriter(scene: Scene) {
  const restart = await writerStopped.inject(scene);
  await restart?.();
}

let victims = 0;

/** Nomad's answers to one route are replaced for one allocation, which is then updated in place. */
function refused(name: string, route: string, status: number): Fault {
  return {
    name,
    stale: true,
    async inject(scene) {
      const { lab, workload, servers, replicas } = scene;
      const spec = { id: lab.uniqueName("victim"), ip: `10.72.0.${++victims}` };
      const { id } = await workload.run("nomad", spec);
      await Promise.all(replicas.map(({ api }) => until(() => api.text(`/v1/allocation/${id}/ip`))));
      const mends = servers.map(({ tap }) => tap.refuse(new RegExp(`^GET /v1/allocation/${id}${route}\\?`), status));
      await workload.run("nomad", { ...spec, tag: "updated" });
      await scene.seenStale();
      await othersGoOn(scene);
      for (const { api } of replicas)
        assert.equal((await api.get(`/v1/allocation/${id}`)).allocation.addresses[0].ip, spec.ip);
      return () => mends.map((mend) => mend());
    },
  };
}

export const allocationUnreadable = refused("one allocation's read gives 500", "", 500);
export const allocationNotFound = refused("a proxy's 404 for one allocation", "", 404);
export const registrationsUnreadable = refused("one allocation's registrations give 500", "/services", 500);

export const nameUnreadable: Fault = {
  name: "one service name gives 405, and the writer stops",
  async inject(scene) {
    const { job } = await scene.workload.run("nomad");
    const mends = scene.servers.map(({ tap }) => tap.refuse(new RegExp(`^GET /v1/service/${job.ID}\\?`), 405));
    await replaceWriter(scene);
    await othersGoOn(scene);
    return () => mends.map((mend) => mend());
  },
};

export const evidenceDamaged: Fault = {
  name: "one row of evidence damaged, and the writer stops",
  async inject(scene) {
    const { id } = await scene.workload.run("nomad");
    await until(() => scene.replicas[0].api.text(`/v1/allocation/${id}/ip`));
    await scene.store.primary.admin.hset("{allocwatch}:evidence", id, "{}");
    await replaceWriter(scene);
    await othersGoOn(scene);
  },
};
