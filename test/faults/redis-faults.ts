import assert from "node:assert/strict";
import { until } from "../lab/until.ts";
import type { Fault } from "./run.ts";

const META = "{allocwatch}:meta";

export const restartedEmpty: Fault = {
  name: "Redis restarted empty",
  stale: true,
  resets: true,
  async inject({ store: { primary }, seenStale, workload }) {
    await primary.process.kill();
    primary.forget();
    await Promise.all([seenStale(), workload.advance()]);
    return () => primary.process.start();
  },
};

export const frozen: Fault = {
  name: "Redis frozen",
  stale: true,
  async inject({ store: { primary }, seenStale }) {
    primary.process.pause();
    await seenStale();
    return () => primary.process.resume();
  },
};

export const flushed: Fault = {
  name: "Redis flushed",
  resets: true,
  async inject({ store }) {
    await store.primary.admin.flushall();
  },
};

export const keyDeleted = ["meta", "allocations", "evidence", "log", "lease"].map(
  (key): Fault => ({
    name: `Redis key deleted: ${key}`,
    resets: key !== "lease",
    async inject({ store }) {
      await until(() => store.primary.admin.del(`{allocwatch}:${key}`), `the key ${key} to exist`);
    },
  }),
);

export const outOfMemory: Fault = {
  name: "Redis out of memory",
  stale: true,
  async inject({ store: { primary }, seenStale, workload }) {
    await primary.admin.config("SET", "maxmemory", "1");
    await Promise.all([seenStale(), workload.advance()]);
    return () => primary.admin.config("SET", "maxmemory", "0");
  },
};

export const replyLost: Fault = {
  name: "Redis's reply lost",
  async inject({ store }) {
    for (let lost = 0; lost < 3; lost++)
      await until(() => store.primary.tap.loseReply(/"type":"batch"/).then(() => true));
  },
};

/** The new writer holds the lease and can build nothing, while the old snapshot still looks whole to the standby. */
export const unrepairable: Fault = {
  name: "Redis key deleted, writer killed and token revoked",
  stale: true,
  resets: true,
  async inject({ roles, store, token, issueToken, seenStale }) {
    const { writer, standby } = await roles();
    await writer.process.kill();
    await Promise.all([store.primary.admin.del("{allocwatch}:evidence"), token.revoke()]);
    await until(async () => (await standby.api.get("/v1/status")).role === "writer");
    await writer.process.start();
    await seenStale();
    return async () => Object.assign(token, await issueToken());
  },
};

const failover = (withWriter: boolean): Fault => ({
  name: `Sentinel failover that loses the tail${withWriter ? " and the writer" : ""}`,
  passes: true,
  needs: "sentinel",
  stale: true,
  resets: true,
  forks: true,
  async inject({ store, seenStale, workload, roles }) {
    const { primary, replica, sentinel } = store;
    assert(replica && sentinel);
    const { writer } = await roles();
    const stored = async ({ admin }: typeof primary) => Number(await admin.hget(META, "index"));
    await until(async () => (await stored(replica)) === (await stored(primary)), "the replica to catch up");
    const cut = await until(() => primary.tap.mute(/REPLCONF\r\n\$3\r\nACK/i));
    await workload.advance(3);
    await until(async () => (await stored(primary)) > (await stored(replica)), "a batch that the replica lacks");
    await primary.process.kill();
    cut();
    await seenStale();
    if (withWriter) await writer.process.kill();
    await until(() => sentinel.call("SENTINEL", "FAILOVER", "feed"));
    const address = () => sentinel.call("SENTINEL", "GET-MASTER-ADDR-BY-NAME", "feed") as Promise<string[]>;
    await until(async () => Number((await address())[1]) === replica.tap.port, "Sentinel to promote the replica");
    Object.assign(store, { primary: replica, replica: primary });
    return async () => {
      await primary.process.start();
      await primary.admin.replicaof("127.0.0.1", replica.tap.port);
      if (withWriter) await writer.process.start();
    };
  },
});

export const failovers = [failover(false), failover(true)];
