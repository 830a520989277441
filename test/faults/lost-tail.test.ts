import { expect, test } from "vitest";
import { heartbeat, reset } from "../../src/model/message.ts";
import { replica, sharedRedis } from "../feed/rig.ts";
import { describeWith, until } from "../lab/index.ts";

const describe = await describeWith("redis-server");

describe("a reader whose Redis has lost the newest batch", () => {
  const redis = sharedRedis();

  test("goes back only on a heartbeat from after the loss", async () => {
    const where = redis.feed();
    const { feed } = replica(where).follow();
    const { store, keys } = replica(where);
    const publish = (message, tables = []) => store.commit({ message, tables, publish: true, trimAtMs: Date.now() });
    const hold = async () => (await store.takeLease("global")) && redis.admin.persist(keys.lease);

    const kept = Date.now() * 1000;
    await until(async () => (await redis.admin.pubsub("NUMSUB", keys.channel))[1] === 1);
    await until(hold);
    await store.rebuild({ message: reset(kept, false), count: 0, tables: new Map(), sources: [] });
    await until(() => feed.index === kept && hold());
    await publish(heartbeat(kept, false));
    await publish({ ...heartbeat(kept, false), type: "batch", index: kept + 1 }, [{ name: "t", rows: [], size: 0 }]);
    await until(() => feed.index === kept + 1);

    await redis.admin.multi().hset(keys.meta, "index", kept).del(keys.log, keys.sizes, keys.tables).exec();
    await until(() => feed.freshness.problem?.includes("lost its newest batches"));
    expect([feed.index, feed.freshness.stale]).toEqual([kept + 1, true]);

    await hold();
    await publish(heartbeat(kept, false));
    await until(() => feed.index === kept);
  });
});
