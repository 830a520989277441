import { expect, test } from "vitest";
import { byId } from "../../src/feed/feed.ts";
import { describeWith, eventually, until } from "../lab/index.ts";
import { NOMAD_OK, placed, replica, sharedRedis } from "./rig.ts";

const describe = await describeWith("redis-server");

const FIRST_RIGHTS = [
  "+info +select +ping +cluster|slots +cluster|info +eval +evalsha +multi +exec +subscribe +publish +get +set",
  "+del +unlink +exists +rename +pexpire +persist +hget +hmget +hgetall +hlen +hscan +hset +hdel",
  "+xadd +xlen +xrange +xtrim +rpush +lpop +llen +lindex",
].join(" ");
const IP = "10.0.0.7";
const holders = ({ holdings }) => holdings.map(({ allocation }) => allocation.id);
const at = (timeMs) => ({ fromMs: timeMs, toMs: timeMs, ips: [IP] });
const iso = (timeMs) => new Date(timeMs).toISOString();
const watching = (reader) => until(async () => (await reader.history()).gaps.every(({ to }) => to !== null));

describe("the history", () => {
  const redis = sharedRedis();
  const open = (kind, options) => replica(kind === "Redis" ? redis.feed(options) : options);

  for (const kind of ["memory", "Redis"]) {
    test(`in ${kind} has one holder at each moment of a handover, and both in a conflict`, async () => {
      const writer = open(kind);
      const sources = await writer.write({});
      await watching(writer);
      const first = await sources.set({ a: [IP, "fd00::7"] });
      const second = await sources.set({ a: null, b: [IP] });
      const disputed = await sources.set({ c: [IP] });
      const free = await sources.set({ b: null, c: null });

      const moments = [first, second - 1, second, disputed, free];
      const answers = await Promise.all(moments.map((timeMs) => writer.history(at(timeMs))));
      expect(answers.map((answer) => holders(answer).sort().join())).toEqual(["a", "a", "b", "b,c", ""]);
      expect(answers.flatMap(({ gaps }) => gaps)).toEqual([]);
      expect(answers[3].holdings.map(({ conflict }) => conflict)).toEqual([true, true]);
      const { name, namespace, job, parentJob, group, node } = answers[0].holdings[0].allocation;
      expect([name, namespace, job, parentJob, group, node.name]).toEqual([
        "shop.web[0]",
        "default",
        "shop",
        null,
        "web",
        "worker-1",
      ]);
      expect((await writer.history({ allocations: ["a"] })).holdings).toMatchObject([
        { ip: IP, scope: "cluster", conflict: false, from: iso(first), to: iso(second) },
        { ip: "fd00::7", from: iso(first), to: iso(second) },
      ]);
    });

    test(`in ${kind} calls each failure a gap, with its reason`, async () => {
      const writer = open(kind);
      const sources = await writer.write({ a: [IP] });
      const began = Date.now();
      const agents = { name: "agents", state: "failing", nodes: ["n1"] };
      for (const [all, reason] of [
        [[{ ...NOMAD_OK, state: "failing", nodes: null }], "stale"],
        [[NOMAD_OK, agents], "partial"],
      ]) {
        await watching(writer);
        sources.report({ all });
        await eventually(async () =>
          expect((await writer.history()).gaps).toContainEqual(expect.objectContaining({ to: null, reason })),
        );
        const during = Date.now();
        await until(() => Date.now() > during + 5);
        sources.report({ all: [NOMAD_OK] });
        await watching(writer);
        expect(await writer.history(at(during))).toMatchObject({ holdings: [{ to: null }], gaps: [{ reason }] });
      }
      // The agent may have been frozen for a while before it was seen to fail.
      expect((await writer.history(at(began))).gaps.map(({ reason }) => reason)).toContain("partial");
      expect((await writer.history(at(0))).gaps).toMatchObject([{ from: null, reason: "unrecorded" }]);
    });

    test(`in ${kind} names the nodes of a gap, for as long as each fails`, async () => {
      const writer = open(kind);
      const sources = await writer.write({ a: [IP] });
      const partial = async () => (await writer.history()).gaps.filter(({ reason }) => reason === "partial");
      const named = (gaps) => gaps.map(({ nodes }) => nodes?.map(({ id, name }) => name || id).join()).sort();
      for (const [step, nodes] of [["n1"], ["n1", "n2"], null].entries()) {
        sources.report({ all: [NOMAD_OK, { name: "agents", state: "failing", nodes }] });
        await until(async () => (await partial()).length === step + 1);
      }
      sources.report({ all: [NOMAD_OK] });
      await watching(writer);
      expect(named(await partial())).toEqual(["worker-1", "worker-1,n2", undefined]);
    });

    test(`in ${kind} forgets what ended first at its cap, and says how far back it reaches`, async () => {
      const writer = open(kind, { history: { holdings: 2 } });
      const sources = await writer.write({ lasting: ["10.0.0.1"], h0: [IP] });
      await watching(writer);
      const times = [];
      for (let n = 1; n <= 4; n++) times.push(await sources.set({ [`h${n - 1}`]: null, [`h${n}`]: [IP] }));
      const all = await writer.history();
      expect([holders(all), all.since]).toEqual([["lasting", "h2", "h3", "h4"], iso(times[1])]);
      expect(await writer.history(at(times[0]))).toMatchObject({ holdings: [], gaps: [{ reason: "unrecorded" }] });
    });
  }

  test("goes on through a takeover, and the time without a writer is a gap", async () => {
    const where = redis.feed();
    const [first, second] = [replica(where), replica(where)];
    const sources = await first.write({ lasting: ["10.0.0.1"] });
    const began = await sources.set({ a: [IP] });
    await first.stop();
    const unwatched = Date.now();
    await until(() => Date.now() > unwatched + 5);
    await second.write({ lasting: ["10.0.0.1"], b: [IP] });
    await watching(second);
    const { holdings } = await second.history();
    expect(holdings).toMatchObject([
      { ip: "10.0.0.1", to: null },
      { from: iso(began), to: holdings[2].from },
      { to: null },
    ]);
    expect((await second.history(at(unwatched))).gaps).toMatchObject([{ reason: "stale" }]);
  });

  test.each(["a reset", "a writer that keeps none"])("is brought level after %s", async (cause) => {
    const where = redis.feed();
    const many = Object.fromEntries(Array.from({ length: 1_100 }, (_, n) => [`m${n}`, [`10.1.${n >> 8}.${n % 256}`]]));
    const first = replica(where);
    await first.write({ ...many, a: [IP] });
    await watching(first);
    await first.stop();
    if (cause === "a reset") await redis.admin.del(first.keys.meta);
    else {
      const forgetful = replica({ ...where, history: { ms: 0 } });
      await forgetful.write({ ...many, b: [IP] });
      await forgetful.stop();
    }
    const last = replica(where);
    await last.write({ ...many, b: [IP] });
    await watching(last);
    expect((await last.history({ ips: [IP] })).holdings).toMatchObject([{ to: expect.any(String) }, { to: null }]);
    expect((await last.history({}, 5_000)).holdings).toHaveLength(1_102);
  });

  test("misses no allocation when changes come between the pages that bring it level", async () => {
    const many = Object.fromEntries(Array.from({ length: 3_000 }, (_, n) => [`m${n}`, [`10.1.${n >> 8}.${n % 256}`]]));
    const writer = replica(redis.feed());
    const { ledger } = await writer.write(many);
    let changes = 0;
    // Each batch brings on the next, so a change is waiting whenever a page has been read.
    const change = () => changes < 40 && ledger.set(placed("a", [`10.2.0.${++changes}`]));
    writer.feed.listen(byId("a"), (news) => typeof news === "object" && change());
    change();
    await eventually(async () => {
      const { holdings } = await writer.history({}, 5_000);
      expect(holdings.filter(({ to }) => to === null)).toHaveLength(3_001);
    });
  });

  test("starts again if its key is deleted, and then knows nothing of the time before", async () => {
    const writer = replica(redis.feed());
    const sources = await writer.write({});
    const began = await sources.set({ a: [IP] });
    await redis.admin.del(writer.keys.history);
    await until(async () => holders(await writer.history()).includes("a"));
    expect((await writer.history(at(began))).gaps).toMatchObject([{ reason: "unrecorded" }]);
  });

  test("keeps the reason of a long gap when a write fails in the middle of it", async () => {
    const writer = replica(redis.feed());
    const sources = await writer.write({ a: [IP] });
    await watching(writer);
    sources.report({ all: [NOMAD_OK, { name: "agents", state: "failing", nodes: ["n1"] }] });
    const during = await sources.set({ b: ["10.0.0.8"] });
    await until(async () => (await writer.store.history.state()).progress.notedAtMs > during);
    await redis.admin.del(writer.keys.lease);
    await until(() => writer.logs.some((line) => line.includes("writing to Redis again")));
    expect((await writer.history(at(during))).gaps).toMatchObject([{ reason: "partial" }]);
  });

  test("never stops the feed of the Redis user that the first release's manual made", async () => {
    const where = redis.feed({ url: redis.server.url.replace("//", "//old:secret@") });
    const rules = `on >secret ~{${where.prefix}}:* resetchannels &${where.prefix}:events ${FIRST_RIGHTS}`;
    await redis.admin.acl("SETUSER", "old", ...rules.split(" "));
    const [writer, standby] = [replica(where), replica(where).follow()];
    const sources = await writer.write({});
    await sources.set({ a: [IP] });
    await until(() => standby.feed.records.has("a") && !standby.feed.freshness.stale);
    expect(writer.logs.filter((line) => line.includes('"level":40'))).toEqual([
      expect.stringMatching(/\+zadd.*history is not being recorded/),
    ]);

    await writer.stop();
    await (await standby.write()).set({ b: ["10.0.0.8"] });
    await redis.admin.acl("SETUSER", "old", "+zadd", "+zrem", "+zrange");
    await until(async () => holders(await standby.history()).includes("a"));
  });
});
