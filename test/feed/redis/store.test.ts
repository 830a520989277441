import { expect, test } from "vitest";
import { DamagedError } from "../../../src/feed/store.ts";
import { heartbeat, nextIndex, reset } from "../../../src/model/message.ts";
import { describeWith } from "../../lab/index.ts";
import { address, batch, evidence, filed, record } from "../../model/samples.ts";
import { replica, sharedRedis } from "../rig.ts";

const describe = await describeWith("redis-server");

describe("the scripts that write to Redis", () => {
  const redis = sharedRedis();
  const row = (id, fields?) => ({ id, record: record(id, fields), evidence: evidence({ id }) });

  async function opened(where) {
    const opening = replica(where);
    await opening.store.opened(new AbortController().signal);
    return opening;
  }

  /** A writer with a new snapshot of `ids` under its own prefix. */
  async function writer(ids = ["a"], options = {}) {
    const where = redis.feed(options);
    const { feed, store, stored, keys } = await opened(where);
    await store.takeLease("global");
    const message = reset(nextIndex(0), false);
    await store.stage(
      ids.map((id) => row(id)),
      true,
    );
    await store.rebuild({ message, count: ids.length, tables: new Map(), sources: [] });
    feed.replace(message.index, filed(ids.map((id) => record(id))));
    async function put(rows, prevIndex = feed.index) {
      const message = batch(prevIndex, ...rows.map(({ id, record }) => [feed.held(id) ?? null, record]));
      await store.commit({ message, publish: true, rows, trimAtMs: Date.now() });
      feed.apply(message);
      return message;
    }
    const add = (...added) => put(added.map((id) => row(id)));
    const dump = () => Promise.all(["meta", "allocations", "log"].map((key) => redis.admin.dumpBuffer(keys[key])));
    return { where, feed, stored, store, put, add, dump, keys };
  }

  test("store a batch under the documented keys", async () => {
    const { keys, add } = await writer();
    const message = await add("b");
    expect(await redis.admin.hgetall(keys.meta)).toMatchObject({
      format: "1",
      region: "global",
      index: String(message.index),
      count: "2",
      stale: "false",
      checkedAt: message.time,
    });
    expect(JSON.parse(await redis.admin.hget(keys.allocations, "b"))).toEqual(record("b"));
    expect(await redis.admin.xrange(keys.log, "-", "+")).toEqual([
      [`${message.index}-0`, ["batch", JSON.stringify(message)]],
    ]);
  });

  test("let no second writer in, and no deposed one write", async () => {
    const { where, keys, add, dump } = await writer();
    const { store: rival } = await opened(where);
    expect(await rival.takeLease("global")).toBe(false);

    await redis.admin.del(keys.lease);
    expect(await rival.takeLease("global")).toBe(true);
    const before = await dump();
    await expect(add("b")).rejects.toThrow(/lease/);
    expect(await dump()).toEqual(before);
  });

  test("refuse a batch that does not follow the stored index", async () => {
    const { feed, put } = await writer();
    await expect(put([row("b")], feed.index - 1)).rejects.toThrow(/index/);
  });

  test.each(["allocations", "evidence", "log", "sizes"])(
    "notice that the key %s is gone, or no longer ours",
    async (key) => {
      const { keys, add } = await writer();
      await add("b");
      await redis.admin.del(keys[key]);
      await expect(add("c")).rejects.toThrow(DamagedError);
      await redis.admin.set(keys[key], "text");
      await expect(add("c")).rejects.toThrow(DamagedError);
    },
  );

  test.each([
    ["-publish", /grant it \+publish &feed.*:events$/],
    ["resetchannels", /grant it \+publish &feed.*:events$/],
    ["-hdel", /grant it \+hdel ~\{feed.*\}:allocations$/],
    ["-rpush", /grant it \+rpush/],
  ])("write nothing for a user with %s, and name the right", async (rule, advice) => {
    const user = redis.lab.uniqueName("user");
    await redis.admin.acl("SETUSER", user, "on", ">secret", "~*", "&*", "+@all");
    const { add, dump } = await writer(["a"], { url: redis.server.url.replace("//", `//${user}:secret@`) });
    const before = await dump();
    await redis.admin.acl("SETUSER", user, rule);
    await expect(add("b")).rejects.toThrow(advice);
    expect(await dump()).toEqual(before);
  });

  test("trim the log by its events, and by its age", async () => {
    const { feed, stored, store, add } = await writer([], { retention: { ms: 60_000, events: 3 } });
    const batches = [await add("a", "b"), await add("c"), await add("d", "e")];
    expect(await stored.above(0)).toEqual(batches.slice(1));

    await store.commit({ message: heartbeat(feed.index, false), publish: true, trimAtMs: Date.now() + 61_000 });
    expect(await stored.above(0)).toEqual([]);
  });

  test("give a reader of the log only the events that mention what it looks for", async () => {
    const { stored, add } = await writer([]);
    const written = await add("first", 'odd,{"type":"added","id":"', "last");
    const [first, odd, last] = written.events;
    const mentioning = (...texts) => stored.above(written.prevIndex, texts);
    expect(await mentioning("first", "last")).toEqual([{ ...written, events: [first, last] }]);
    expect(await mentioning(odd.id)).toEqual([{ ...written, events: [odd] }]);
    expect(await mentioning("nowhere")).toEqual([{ ...written, events: [] }]);
  });

  test("leave a snapshot that can be read exactly while it is being written", async () => {
    const ids = Array.from({ length: 3_000 }, (_, n) => `id-${n}`);
    const { feed, stored, put } = await writer(ids);
    const first = feed.index;
    const changedAt = new Map();
    let reading = true;
    const records = filed();
    const snapshot = stored.snapshot(first, false, records).finally(() => {
      reading = false;
    });
    for (const id of ids) {
      if (!reading) break;
      changedAt.set(id, (await put([row(id, { addresses: [address("10.0.0.1")] })])).index);
    }
    const { index } = await snapshot;
    expect(index).toBeGreaterThan(first);
    expect(ids.filter((id) => records.get(id).addresses.length > 0)).toEqual(
      ids.filter((id) => changedAt.get(id) <= index),
    );
  });
});
