import { afterAll, beforeAll, expect, test } from "vitest";
import { RedisConnection } from "../../../src/feed/redis/connection.ts";
import { DamagedError, RedisStore } from "../../../src/feed/redis/store.ts";
import { StoredFeed } from "../../../src/feed/redis/stored.ts";
import { parseRedisUrl } from "../../../src/feed/redis/url.ts";
import { heartbeat, nextIndex, reset } from "../../../src/model/message.ts";
import { describeWith, openLab, startRedis } from "../../lab/index.ts";
import { address, batch, evidence, record } from "../../model/samples.ts";

const describe = await describeWith("redis-server");

describe("the scripts that write to Redis", () => {
  let lab, redis, connection;
  beforeAll(async () => {
    lab = await openLab();
    const server = await startRedis(lab);
    redis = server.connect();
    connection = new RedisConnection(parseRedisUrl(server.url));
    lab.onClose(() => connection.close());
    await connection.settled(new AbortController().signal);
  });
  afterAll(() => lab?.close());

  const row = (id, fields?) => ({ id, record: record(id, fields), evidence: evidence({ id }) });

  /** A writer with a new snapshot of `ids` under its own prefix. */
  async function writer(ids = ["a"], retention = { ms: 3_600_000, events: 100 }) {
    const stored = new StoredFeed(connection, lab.uniqueName("feed"));
    const store = new RedisStore(stored, "global", retention);
    await store.claim();
    const state = { index: nextIndex(0), count: ids.length };
    await store.rebuild(
      reset(state.index, false),
      ids.map((id) => row(id)),
      [],
    );
    async function add(...added) {
      const message = batch(state.index, ...added.map((id) => [null, record(id)]));
      await store.commit({ message, publish: true, count: state.count, rows: added.map((id) => row(id)) });
      Object.assign(state, { index: message.index, count: state.count + added.length });
      return message;
    }
    const dump = () => Promise.all(["meta", "allocations", "log"].map((key) => redis.dumpBuffer(stored.keys[key])));
    return { stored, store, state, add, dump, keys: stored.keys };
  }

  test("store a batch under the documented keys", async () => {
    const { keys, add } = await writer();
    const message = await add("b");
    expect(await redis.hgetall(keys.meta)).toMatchObject({
      format: "1",
      region: "global",
      index: String(message.index),
      count: "2",
      stale: "false",
      checkedAt: message.time,
    });
    expect(JSON.parse(await redis.hget(keys.allocations, "b"))).toEqual(record("b"));
    expect(await redis.xrange(keys.log, "-", "+")).toEqual([
      [`${message.index}-0`, ["batch", JSON.stringify(message)]],
    ]);
  });

  test("let no second writer in, and no deposed one write", async () => {
    const { stored, keys, add, dump } = await writer();
    const rival = new RedisStore(stored, "global", { ms: 1_000, events: 1 });
    expect(await rival.claim()).toBe(false);
    await redis.del(keys.lease);
    expect(await rival.claim()).toBe(true);
    const before = await dump();
    await expect(add("b")).rejects.toThrow(/lease/);
    expect(await dump()).toEqual(before);
  });

  test("refuse a batch that does not follow the stored index", async () => {
    const { state, add } = await writer();
    state.index--;
    await expect(add("b")).rejects.toThrow(/index/);
  });

  test.each(["allocations", "evidence", "log", "sizes"])("notice that the key %s is gone", async (key) => {
    const { keys, add } = await writer();
    await add("b");
    await redis.del(keys[key]);
    await expect(add("c")).rejects.toThrow(DamagedError);
  });

  test("trim the log by its events, and by its age", async () => {
    const { stored, store, state, add } = await writer([], { ms: 3_600_000, events: 3 });
    const batches = [await add("a", "b"), await add("c"), await add("d", "e")];
    expect(await stored.above(0)).toEqual(batches.slice(1));

    await store.release();
    const forgetful = new RedisStore(stored, "global", { ms: -1_000, events: 3 });
    await forgetful.claim();
    await forgetful.commit({ message: heartbeat(state.index, false), publish: true, count: 5, rows: [] });
    expect(await stored.above(0)).toEqual([]);
  });

  test("leave a snapshot that can be read exactly while it is being written", async () => {
    const ids = Array.from({ length: 3_000 }, (_, n) => `id-${n}`);
    const { stored, store, state } = await writer(ids, { ms: 3_600_000, events: 100_000 });
    const first = state.index;
    const changedAt = new Map();
    let reading = true;
    const snapshot = stored.snapshot(first).finally(() => {
      reading = false;
    });
    for (const id of ids) {
      if (!reading) break;
      const changed = row(id, { addresses: [address("10.0.0.1")] });
      const message = batch(state.index, [record(id), changed.record]);
      await store.commit({ message, publish: true, count: ids.length, rows: [changed] });
      state.index = message.index;
      changedAt.set(id, message.index);
    }
    const { index, records } = await snapshot;
    expect(index).toBeGreaterThan(first);
    expect(ids.filter((id) => records.get(id).addresses.length > 0)).toEqual(
      ids.filter((id) => changedAt.get(id) <= index),
    );
  });
});
