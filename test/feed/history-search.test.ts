import fc from "fast-check";
import { expect, test } from "vitest";
import { heartbeat, reset } from "../../src/model/message.ts";
import { describeWith } from "../lab/index.ts";
import { NODE } from "../model/samples.ts";
import { isSought, replica, sharedRedis } from "./rig.ts";

const describe = await describeWith("redis-server");

const DAY_MS = 86_400_000;
const START_MS = Date.parse("2024-01-01T00:00:00Z");
const IPS = ["10.0.0.1", "10.0.0.10", "10.0.0.2", "fd00::1"];
const IDS = Array.from({ length: 12 }, (_, n) => `id-${n}`);
const SEEDED = { seed: 4656 };

/** Names with what the stored form escapes or splits at. Two are alike there, and one has half a character. */
const JOBS = ["a b", 'a"b', '","', "a\\b", "é\ud83d", "null"];
const NODES = ["n", "n 1", 'n"'].map((name, n) => ({ ...NODE, id: `node-${n}`, name }));

function allocationOf(id) {
  const n = IDS.indexOf(id);
  const [job, parentJob] = n < 6 ? [JOBS[n], null] : [JOBS[(n + 1) % 6], JOBS[n % 6]];
  return { id, name: 'a "b"\t\n,é😀[0]', namespace: "default", job, parentJob, group: "g", node: NODES[n % 3] };
}

/** Changes from a millisecond to months apart, so that holdings of every length arise. */
const changes = fc.sample(fc.record({ scale: fc.nat(1_000), id: fc.constantFrom(...IDS), ips: fc.subarray(IPS) }), {
  ...SEEDED,
  numRuns: 1_500,
});

describe("a search of the history", () => {
  const redis = sharedRedis();

  /** Writes the changes straight to a store, and keeps a plain list of the holdings beside it. */
  async function filled(kind, history) {
    const keeper = replica(kind === "Redis" ? redis.feed({ history }) : { history });
    await keeper.store.opened(new AbortController().signal);
    await keeper.store.takeLease("global");
    await keeper.store.rebuild({ message: reset(1, false), count: 0, tables: new Map(), sources: [] });
    const expected = [];
    let timeMs = START_MS;
    for (const [n, { scale, id, ips }] of changes.entries()) {
      timeMs += Math.ceil(10 ** (Math.floor(n / 150) + (scale % 100) / 100));
      const open = expected.filter((each) => each.id === id && each.toMs === null);
      for (const each of open) if (!ips.includes(each.ip)) each.toMs = timeMs;
      for (const ip of ips)
        if (!open.some((each) => each.ip === ip)) expected.push({ id, ip, fromMs: timeMs, toMs: null });
      const held = ips.map((ip) => ({ ip, scope: "cluster", conflict: false }));
      const write = {
        timeMs,
        changes: [{ id, held, allocation: ips.length === 0 ? null : allocationOf(id) }],
        gaps: [],
        progress: { index: 1, watchedAtMs: timeMs, notedAtMs: timeMs, reason: null },
        continues: n > 0,
      };
      const commit = { message: heartbeat(1, false), publish: false, trimAtMs: timeMs, history: write };
      expect(await keeper.store.commit(commit)).toBeNull();
    }
    async function everyPage(search, limit) {
      const found = [];
      let after = null;
      do {
        const page = await keeper.history({ ...search, after }, limit);
        found.push(...page.holdings);
        after = page.next;
      } while (after !== null);
      return found.map(({ allocation: { id }, ip, from, to }) => ({
        id,
        ip,
        fromMs: Date.parse(from),
        toMs: to && Date.parse(to),
      }));
    }
    return { keeper, expected, everyPage, endMs: timeMs };
  }

  test.each(["memory", "Redis"])("in %s finds what a plain list does, on pages of any size", async (kind) => {
    const { expected, everyPage } = await filled(kind, { ms: 100_000 * DAY_MS });
    const time = fc.tuple(fc.constantFrom(...expected), fc.nat(2)).map(([{ fromMs }, n]) => fromMs + n - 1);
    const searches = fc.record({
      times: fc.oneof(
        time.map((each) => [each, each]),
        fc.tuple(time, time).map((both) => both.sort((a, b) => a - b)),
      ),
      ips: fc.option(fc.subarray(IPS, { minLength: 1 }), { nil: undefined, freq: 2 }),
      allocations: fc.option(fc.subarray(IDS, { minLength: 1 }), { nil: undefined, freq: 2 }),
      jobs: fc.option(fc.subarray(JOBS, { minLength: 1 }), { nil: undefined, freq: 2 }),
      nodes: fc.option(fc.subarray(["n", "n 1", 'n"', "node-0"], { minLength: 1 }), { nil: undefined, freq: 2 }),
      newestFirst: fc.boolean(),
      limit: fc.constantFrom(37, 5_000),
    });
    for (const { times, limit, ...search } of fc.sample(searches, { ...SEEDED, numRuns: 160 })) {
      const [fromMs, toMs] = times;
      const wanted = expected
        .filter((each) => each.fromMs <= toMs && (each.toMs === null || each.toMs > fromMs))
        .filter(({ id, ip }) => isSought({ ip, allocation: allocationOf(id) }, search));
      expect(await everyPage({ ...search, fromMs, toMs }, limit)).toEqual(
        search.newestFirst ? wanted.reverse() : wanted,
      );
    }
  });

  test.each(["memory", "Redis"])(
    "in %s keeps a holding for 90 days after its end, and nothing of it then",
    async (kind) => {
      const { keeper, expected, everyPage, endMs } = await filled(kind, {});
      const kept = expected.filter(({ toMs }) => toMs === null || toMs >= endMs - 90 * DAY_MS);
      expect(await everyPage({}, 1_000)).toEqual(kept);
      const ended = kept.filter(({ toMs }) => toMs !== null).length;
      const members = 6 * kept.length + kept.filter(({ id }) => allocationOf(id).parentJob).length + ended + 2;
      if (kind === "Redis") expect(await redis.admin.zcard(keeper.keys.history)).toBe(members);
    },
  );

  test("by job or node is right while a history of release 0.2 gets its index, which ends up whole", async () => {
    const { keeper, everyPage, endMs } = await filled("Redis", { ms: 100_000 * DAY_MS });
    const key = keeper.keys.history;
    const index = () => redis.admin.zrange(key, "[j", "(o", "BYLEX");
    const find = () => Promise.all([everyPage({ jobs: ["a b"] }, 1_000), everyPage({ nodes: ["n 1"] }, 1_000)]);
    const [members, found] = [await index(), await find()];
    await redis.admin.zrem(key, "b~", ...members);
    let commits = 0;
    for (; (await redis.admin.zscore(key, "b~")) === null; commits++) {
      expect(await find()).toEqual(found);
      const progress = { index: 1, watchedAtMs: endMs, notedAtMs: endMs, reason: null };
      const history = { timeMs: endMs, changes: [], gaps: [], progress, continues: true };
      await keeper.store.commit({ message: heartbeat(1, false), publish: false, trimAtMs: endMs, history });
    }
    expect([commits > 1, await index(), await find()]).toEqual([true, members, found]);
  });
});
