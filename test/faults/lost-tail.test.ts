import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { RedisConnection } from "../../src/feed/redis/connection.ts";
import { RedisReader } from "../../src/feed/redis/reader.ts";
import { RedisStore } from "../../src/feed/redis/store.ts";
import { StoredFeed } from "../../src/feed/redis/stored.ts";
import { parseRedisUrl } from "../../src/feed/redis/url.ts";
import { heartbeat, reset } from "../../src/model/message.ts";
import { describeWith, openLab, startRedis, until } from "../lab/index.ts";

const describe = await describeWith("redis-server");

describe("a reader whose Redis has lost the newest batch", () => {
  let lab, server;
  beforeAll(async () => {
    lab = await openLab();
    server = await startRedis(lab);
  });
  afterAll(() => lab?.close());

  test("goes back only on a heartbeat from after the loss", async () => {
    const target = parseRedisUrl(server.url);
    const stored = new StoredFeed(new RedisConnection(target), "allocwatch");
    const store = new RedisStore(stored, "global", { ms: 60_000, events: 100 });
    const admin = server.connect();
    const stop = new AbortController();
    const mirror = {
      index: null,
      freshness: null,
      replace: (index) => Object.assign(mirror, { index }),
      apply: ({ index }) => Object.assign(mirror, { index }),
      setFreshness: (freshness) => Object.assign(mirror, { freshness }),
    };
    const reader = new RedisReader(target, stored, mirror);
    const reading = reader.run(stop.signal);
    onTestFinished(async () => {
      stop.abort();
      await reading;
      stored.connection.close();
    });
    const publish = (message) => store.commit({ message, publish: true, count: 0, rows: [] });

    const kept = Date.now() * 1000;
    await until(async () => (await admin.pubsub("NUMSUB", stored.keys.channel))[1] === 1);
    await until(() => store.claim(600_000));
    await store.rebuild(reset(kept, false), [], []);
    await until(() => mirror.index === kept);
    await publish(heartbeat(kept, false));
    await publish({ ...heartbeat(kept, false), type: "batch", index: kept + 1 });
    await until(() => mirror.index === kept + 1);

    await admin.multi().hset(stored.keys.meta, "index", kept).del(stored.keys.log, stored.keys.sizes).exec();
    await reader.sync();
    expect(mirror).toMatchObject({ index: kept + 1, freshness: { stale: true } });

    await store.claim();
    await publish(heartbeat(kept, false));
    await until(() => mirror.index === kept);
  });
});
