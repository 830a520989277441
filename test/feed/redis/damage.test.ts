import { expect, test } from "vitest";
import { heartbeat } from "../../../src/model/message.ts";
import { consume } from "../../client/rig.ts";
import { describeWith, eventually, record as recordChannel, until } from "../../lab/index.ts";
import { addressesIn, NOMAD_OK, replica, sharedRedis } from "../rig.ts";

const describe = await describeWith("redis-server");

const CLUSTER = { a: ["10.0.0.1"], b: ["10.0.0.2"] };
const unread = (id) => ({ id, namespace: "default", job: "shop", group: "web", nodeId: "n1", nodeName: null });
const cannotRead = (id) => [{ ...NOMAD_OK, state: "failing", nodes: ["n1"], unread: [unread(id)] }];

describe("one bad thing in Redis", () => {
  const redis = sharedRedis();

  async function pair(options) {
    const where = redis.feed(options);
    const writer = replica(where);
    const sources = await writer.write(CLUSTER);
    const standby = replica({ ...where, channel: undefined }).follow();
    const library = consume({ redis: where.url, redisPrefix: where.prefix });
    await until(async () => (await redis.admin.pubsub("NUMSUB", writer.keys.channel))[1] === 2);
    await until(() => !standby.feed.freshness.stale && library.stale === false);
    return { where, writer, sources, standby, library, keys: writer.keys };
  }

  test("a message that is none is ignored, and logged once", async () => {
    const { writer, sources, standby, library, keys } = await pair();
    const next = { ...heartbeat(writer.feed.index, false), type: "batch", index: writer.feed.index + 1 };
    const removal = { type: "removed", id: "a", before: writer.feed.held("a"), after: null, gained: [], released: [] };
    for (const junk of [
      { type: "batch", prevIndex: writer.feed.index },
      { ...next, events: [{}] },
      { ...next, events: [{ ...removal, after: { id: "a" } }] },
      { ...next, events: [{ ...removal, id: "b" }] },
      { ...next, events: [removal], index: 1 },
      { ...next, events: [removal], format: 2 },
      null,
    ]) {
      await redis.admin.publish(keys.channel, JSON.stringify(junk));
    }
    await redis.admin.publish(keys.channel, "hello");
    await sources.set({ c: ["10.0.0.3"] });

    await eventually(() => expect(addressesIn(standby.feed)).toEqual({ ...CLUSTER, c: ["10.0.0.3"] }));
    await until(() => library.granted.size === 3);
    expect(library.revoked).toEqual([]);
    expect(standby.logs.filter((line) => line.includes("ignored something on"))).toHaveLength(1);
  });

  test.each(["{}", "not JSON", '{"version":3}'])("evidence %s: that allocation alone is read anew", async (row) => {
    const { writer, standby, keys } = await pair();
    await writer.stop();
    await redis.admin.hset(keys.evidence, "a", row);
    const { messages } = await recordChannel(redis.server.connect(), keys.channel);

    // Until the other sources have spoken, the record must not lose the address that only they know.
    const sources = await standby.write({ a: [], b: CLUSTER.b }, { awaited: true });
    await sources.set({ c: ["10.0.0.3"] });
    sources.report({ all: cannotRead("a"), awaited: false });
    await sources.set({ c: null });
    expect(addressesIn(standby.feed)).toEqual(CLUSTER);

    await sources.set({ a: CLUSTER.a });
    sources.report({ all: [NOMAD_OK] });
    await until(async () => (await redis.admin.hget(keys.evidence, "a")).includes("10.0.0.1"));
    expect(messages.filter(({ type }) => type === "reset")).toEqual([]);
    expect(messages.flatMap(({ events }) => events.map(({ id }) => id))).toEqual(["c", "c"]);
  });

  test("a record whose evidence is bad goes if Nomad no longer has it", async () => {
    const { writer, standby, keys } = await pair();
    await writer.stop();
    await redis.admin.hset(keys.evidence, "a", "{}");
    await standby.write({ b: CLUSTER.b });
    await eventually(() => expect(addressesIn(standby.feed)).toEqual({ b: CLUSTER.b }));
  });

  test("a record: the others are served as stale, a reader keeps its own copy, and the next writer mends it", async () => {
    const { where, writer, sources, standby, keys } = await pair();
    await standby.stop();
    await redis.admin.hset(keys.allocations, "a", '{"id":"a","addresses":7}');
    await sources.set({ c: ["10.0.0.3"] });
    // With the log gone, the standby has to read the snapshot again.
    await redis.admin.del(keys.log, keys.sizes);
    standby.follow();
    const newcomer = replica(where).follow();
    const library = consume({ redis: where.url, redisPrefix: where.prefix });

    await eventually(() => {
      expect(addressesIn(standby.feed)).toEqual({ ...CLUSTER, c: ["10.0.0.3"] });
      expect(Object.keys(addressesIn(newcomer.feed)).sort()).toEqual(["b", "c"]);
      expect(newcomer.feed.freshness).toMatchObject({
        stale: true,
        problem: expect.stringMatching(/^a in .*allocations/),
      });
      expect([library.stale, library.granted.size]).toEqual([true, 2]);
    });
    await writer.stop();
    await newcomer.write();
    await eventually(() => expect([library.stale, library.granted.size]).toEqual([false, 3]));
  });

  test("a log entry: the reader takes a new snapshot, and the other entries are served", async () => {
    const { writer, sources, standby, keys } = await pair();
    await standby.stop();
    await sources.set({ c: ["10.0.0.3"] });
    const lost = writer.feed.index;
    await redis.admin.multi().xdel(keys.log, `${lost}-0`).xadd(keys.log, `${lost}-1`, "batch", "{").exec();
    await sources.set({ d: ["10.0.0.4"] });

    standby.follow();
    await eventually(() => expect(addressesIn(standby.feed)).toEqual(addressesIn(writer.feed)));
    expect(await standby.feed.above(lost)).toMatchObject([{ prevIndex: lost }]);
  });

  test.each([
    ["sources", "{"],
    ["sources", "[null]"],
    ["outages", "7"],
    ["count", "many"],
    ["index", "soon"],
    ["format", "one"],
    ["logged", "x"],
  ])("meta's %s set to %s: the next writer carries on", async (field, value) => {
    const { writer, standby, library, keys } = await pair();
    await writer.stop();
    await redis.admin.hset(keys.meta, field, value);
    const sources = await standby.write();
    await sources.set({ c: ["10.0.0.3"] });
    await eventually(() => expect([library.stale, library.granted.size]).toEqual([false, 3]));
    expect(library.revoked).toEqual([]);
  });

  test("an unread allocation makes the whole feed stale, but no selection that cannot hold it", async () => {
    const { writer, sources, standby, keys } = await pair();
    const { messages } = await recordChannel(redis.server.connect(), keys.channel);
    sources.report({ all: cannotRead("a") });
    await sources.set({ c: ["10.0.0.3"] });
    await eventually(() => {
      expect(standby.feed.freshness).toMatchObject({ stale: false, sources: [{ unread: [{ id: "a" }] }] });
      expect(messages.find(({ type }) => type === "batch").stale).toBe(true);
    });
    expect(await redis.admin.hget(keys.meta, "stale")).toBe("true");

    // A writer that has only just taken the lease has confirmed nothing.
    await writer.stop();
    await redis.admin.hset(keys.meta, "onlyUnread", "true");
    await writer.store.takeLease("global");
    expect(await writer.stored.meta()).toMatchObject({ hasWriter: true, stale: true });
  });

  test("readers find a channel in the keys' slot by themselves", async () => {
    const prefix = redis.lab.uniqueName("serverless");
    // `pair` waits for both readers to subscribe to the writer's channel, which neither was told of.
    const { sources, library } = await pair({ prefix, channel: `{${prefix}}:events` });
    const { events } = await recordChannel(redis.server.connect(), `{${prefix}}:events`);
    await sources.set({ c: ["10.0.0.3"] });
    await eventually(() => expect([events().length, library.granted.size]).toEqual([1, 3]));
  });
});
