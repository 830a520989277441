import assert from "node:assert/strict";
import type { Allocwatch } from "../lab/allocwatch.ts";
import { until } from "../lab/until.ts";
import type { Fault, Scene } from "./run.ts";

/** A takeover is over when the standby has the lease and has read Nomad again. */
async function takeOver({ timed }: Scene, standby: Allocwatch) {
  const status = () => standby.api.get("/v1/status");
  await Promise.all([
    timed("lease taken", () => until(async () => (await status()).role === "writer", "the standby to take the lease")),
    timed("fresh again", () =>
      until(async () => {
        const { role, stale } = await status();
        return role === "writer" && !stale;
      }, "the new writer to be fresh"),
    ),
  ]);
}

function ending(name: string, signal: NodeJS.Signals): Fault {
  return {
    name,
    async inject(scene) {
      const { writer, standby } = await scene.roles();
      writer.process.signal(signal);
      await takeOver(scene, standby);
      assert.equal(await writer.process.exited, signal === "SIGTERM" ? 0 : signal);
      return () => writer.process.start();
    },
  };
}

export const writerKilled = ending("writer killed", "SIGKILL");
export const writerStopped = ending("writer stopped", "SIGTERM");

export const writerFrozen: Fault = {
  name: "writer frozen",
  async inject(scene) {
    const { writer, standby } = await scene.roles();
    const { admin } = scene.store.primary;
    writer.process.pause();
    await takeOver(scene, standby);
    // It wakes with these changes waiting on its sockets, and every reason to publish them.
    await scene.workload.advance();
    const holder = await admin.get("{allocwatch}:lease");
    return async () => {
      writer.process.resume();
      assert.equal((await scene.roles()).writer, standby);
      assert.equal(await admin.get("{allocwatch}:lease"), holder);
    };
  },
};

export const purgeUnwatched: Fault = {
  name: "purge while no replica runs",
  async inject({ replicas, workload, nomad, store }) {
    const { job, id } = await workload.run("cni");
    await until(() => replicas[0].api.text(`/v1/allocation/${id}/ip`));
    await Promise.all(replicas.map(({ process }) => process.kill()));
    await nomad.purge(job);
    const unwatchedAtMs = Date.now();
    await workload.advance();
    return async () => {
      await Promise.all(replicas.map(({ process }) => process.start()));
      await until(async () => {
        const outages = JSON.parse((await store.primary.admin.hget("{allocwatch}:meta", "outages")) ?? "[]");
        return outages.some(([fromMs, toMs]) => fromMs < unwatchedAtMs && unwatchedAtMs < toMs);
      }, "the outage to be on record");
    };
  },
};
