import { expect, onTestFinished, test, vi } from "vitest";
import { RedisDenials } from "../../src/feed/redis/denials.ts";
import { RedisReports } from "../../src/feed/redis/reports.ts";
import { parseRedisUrl } from "../../src/feed/redis/url.ts";
import { MemoryReports } from "../../src/feed/reports.ts";
import { StoreError } from "../../src/feed/store.ts";
import { describeWith, eventually, record, until } from "../lab/index.ts";
import { replica, sharedRedis } from "./rig.ts";

const describe = await describeWith("redis-server");

const table = (rows) => new Map(Object.entries(rows));
const POLICIES = table({ db: { text: "secret rule" }, web: { text: "open" } });
const shows = ({ feed }, rows) => eventually(() => expect(feed.table("policies")).toEqual(rows));

test("in memory, a table is unknown until it is written, and only its changes are published", async () => {
  const writer = replica();
  const { ledger } = await writer.write({});
  const heard = [];
  writer.feed.listenToTables((changes) => heard.push(changes));
  expect(writer.feed.table("policies")).toBeNull();
  for (const rows of [{}, { a: [1], b: [2] }, { a: [1], c: [3] }]) {
    ledger.setTable("policies", table(rows));
    await shows(writer, table(rows));
  }
  expect(heard.map(([{ rows }]) => Object.fromEntries(rows))).toEqual([{}, { a: [1], b: [2] }, { c: [3], b: null }]);
});

test("a row that equals the feed's is compared with it once, and not again for each change to another", async () => {
  const writer = replica();
  const { ledger } = await writer.write({});
  ledger.setTable("policies", POLICIES);
  await shows(writer, POLICIES);
  const read = vi.fn(() => "secret rule");
  const db = Object.defineProperty({}, "text", { get: read, enumerable: true });
  for (const web of ["one", "two", "three"]) {
    ledger.setTable("policies", table({ db, web }));
    await until(() => writer.feed.table("policies").get("web") === web);
  }
  expect(read).toHaveBeenCalledTimes(1);
});

describe("tables in Redis", () => {
  const redis = sharedRedis();

  async function withPolicies() {
    const where = redis.feed();
    const writer = replica(where);
    const sources = await writer.write({ a: ["10.0.0.1"] });
    const standby = replica(where).follow();
    await until(() => standby.feed.index !== null);
    const { messages } = await record(redis.server.connect(), writer.keys.channel);
    sources.ledger.setTable("policies", POLICIES);
    await shows(standby, POLICIES);
    return { where, writer, sources, standby, messages, keys: writer.keys };
  }

  test("reach standbys under the index, in an unbroken chain that shows none of their rows", async () => {
    const { where, writer, sources, standby, messages, keys } = await withPolicies();
    await sources.set({ b: ["10.0.0.2"] });
    sources.ledger.setTable("policies", table({}));
    await shows(standby, table({}));
    await shows(replica(where).follow(), table({}));

    const batches = () => messages.filter(({ type }) => type === "batch");
    await eventually(() => expect(batches().map(({ events }) => events.length)).toEqual([0, 1, 0]));
    const [first, second, third] = batches();
    expect([second.prevIndex, third.prevIndex, third.index]).toEqual([first.index, second.index, writer.feed.index]);
    expect(JSON.stringify([messages, await redis.admin.xrange(keys.log, "-", "+")])).not.toContain("secret");
  });

  test.each([[[]], [["meta"]], [["allocations"]]])(
    "go to a new process that takes over, with %j lost",
    async (lost) => {
      const { where, writer, keys } = await withPolicies();
      await writer.stop();
      for (const key of lost) await redis.admin.del(keys[key]);
      const next = replica(where);
      const { ledger } = await next.write();
      expect([ledger.table("policies"), next.feed.table("policies")]).toEqual([POLICIES, POLICIES]);
    },
  );

  test.each(["*", "tables"])("are written again when the keys %s are deleted under the writer", async (pattern) => {
    const { where, standby } = await withPolicies();
    const heard = [];
    standby.feed.listenToTables(() => heard.push(standby.feed.table("policies")));
    await redis.admin.del(await redis.admin.keys(`{${where.prefix}}:${pattern}`));
    await eventually(() => expect(heard).toEqual([POLICIES]));
    await shows(replica(where).follow(), POLICIES);
  });

  test("go back to what they were, after a change whose commit was stored and seemed to fail", async () => {
    const { writer, sources, standby } = await withPolicies();
    const commit = writer.store.commit.bind(writer.store);
    const heard = [];
    standby.feed.listenToTables(() => heard.push(standby.feed.table("policies")));
    vi.spyOn(writer.store, "commit").mockImplementation(async (write) => {
      const problem = await commit(write);
      if (write.tables?.[0]?.size !== 0) return problem;
      sources.ledger.setTable("policies", POLICIES);
      throw new StoreError("the reply was lost");
    });
    sources.ledger.setTable("policies", table({}));
    await eventually(() => expect(heard).toEqual([table({}), POLICIES]));
  });

  test("are unknown, and never partial or empty, when a row is damaged", async () => {
    const { where, sources, keys } = await withPolicies();
    await redis.admin.hset(keys.tables, '["policies","db"]', "{");
    const newcomer = replica(where).follow();
    await until(() => newcomer.feed.index !== null);
    sources.ledger.setTable("policies", new Map(POLICIES).set("more", {}));
    await sources.set({ b: ["10.0.0.2"] });
    await until(() => newcomer.feed.records.has("b"));
    expect(newcomer.feed.table("policies")).toBeNull();
  });

  test("a node's denials in Redis are read on any replica, and kept for eight days", async () => {
    const where = redis.feed();
    const [reached, other] = [replica(where), replica(where)];
    for (const { store } of [reached, other]) await store.opened(new AbortController().signal);
    await new RedisDenials(reached.stored).put("n1", { lines: ["a b"] });
    const denials = new RedisDenials(other.stored);
    expect([await denials.get("n1"), await denials.get("n2")]).toEqual([{ lines: ["a b"] }, undefined]);
    expect([...(await denials.changes()).keys()]).toEqual(["n1"]);
    const { connection, keys } = other.stored;
    expect(await connection.client.pttl(`${keys.reports}:denials`)).toBeGreaterThan(7.9 * 86_400_000);
  });

  test.each(["memory", "Redis"])("a node's report in %s is heard of on any replica", async (kind) => {
    const where = redis.feed();
    const memory = new MemoryReports();
    async function open() {
      const { store, stored } = replica(where);
      await store.opened(new AbortController().signal);
      return kind === "memory" ? memory : new RedisReports(stored, parseRedisUrl(where.url));
    }
    const [reached, other] = [await open(), await open()];
    await reached.put("status", "n1", { index: 1 });
    await reached.put("denials", "n2", []);

    const stop = new AbortController();
    const heard = [];
    const following = other.follow("status", (nodeId, report) => heard.push({ nodeId, ...report }), stop.signal);
    onTestFinished(() => {
      stop.abort();
      return following;
    });
    await until(() => heard.length > 0);
    await reached.put("status", "n3", { index: 2 });
    await eventually(() =>
      expect(heard).toEqual([
        { nodeId: "n1", json: '{"index":1}', ageMs: expect.any(Number) },
        { nodeId: "n3", json: '{"index":2}', ageMs: expect.any(Number) },
      ]),
    );
  });
});
