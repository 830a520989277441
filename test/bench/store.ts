import assert from "node:assert";
import { readFileSync } from "node:fs";
import { setImmediate as turn } from "node:timers/promises";
import { Feed } from "../../src/feed/feed.ts";
import { RedisConnection } from "../../src/feed/redis/connection.ts";
import { RedisStore } from "../../src/feed/redis/store.ts";
import { StoredFeed } from "../../src/feed/redis/stored.ts";
import { parseRedisUrl } from "../../src/feed/redis/url.ts";
import { readHistory } from "../../src/history/read.ts";
import { heartbeat, nextIndex, reset } from "../../src/model/message.ts";
import { type Lab, openLab } from "../lab/lab.ts";
import { startRedis } from "../lab/redis.ts";
import { until } from "../lab/until.ts";
import { address, batch, evidence, filed, record } from "../model/samples.ts";
import { script } from "./rig.ts";
import { median } from "./rows.ts";

// The store by itself, on a real Redis.

const SPAN_MS = 90 * 86_400_000;
/** The same at every size, so that each address's own history grows with the whole. */
const ADDRESSES = 10_000;
const [JOBS, NODES] = [2_000, 1_000];
const LOOKUPS = 2_000;

const ipOf = (n: number) => `10.${n >> 16}.${(n >> 8) & 255}.${n & 255}`;
const idOf = (n: number) => `${n.toString(16).padStart(8, "0")}-02a3-5f74-e055-659a0ef930bd`;

async function openStore(lab: Lab) {
  const server = await startRedis(lab);
  const target = parseRedisUrl(server.url);
  const stored = new StoredFeed(new RedisConnection(target), "allocwatch");
  const retention = { ms: SPAN_MS, events: 200_000 };
  const feed = new Feed(retention, stored);
  const store = new RedisStore(feed, stored, { target, retention, history: { ms: 2 * SPAN_MS, holdings: 1e9 } });
  lab.onClose(() => store.close());
  await store.opened(new AbortController().signal);
  await store.takeLease("global");
  const message = reset(nextIndex(0), false);
  await store.rebuild({ message, count: 0, tables: new Map(), sources: [] });
  feed.replace(message.index, filed());
  const admin = server.connect();
  const info = async (field: string) => Number(new RegExp(`${field}:(\\d+)`).exec(await admin.info("memory"))[1]);
  return { server, admin, feed, store, keys: stored.keys, info };
}

/** Writes ended holdings with history.lua's own function. Beginning and ending each would take five times as long. */
const FILL = `${readFileSync(new URL("../../src/feed/redis/history.lua", import.meta.url), "utf8")}
local first, last, addresses, startMs, lengthMs = tonumber(ARGV[1]), ARGV[2] + 0, ARGV[3], ARGV[4], ARGV[5] + 0
local class = 0
while lengthMs >= longestMs(class) do class = class + 1 end
for n = first, last do
  local a = n % addresses
  local fromMs = startMs + math.floor(n / addresses) * lengthMs
  local start, to = string.format("t%d%s%06d", class, timeText(fromMs), a), timeText(fromMs + lengthMs)
  file("ZADD", KEYS[1], string.format('%s %s %08x-02a3-5f74-e055-659a0ef930bd 10.0.%d.%d cluster 0 %s', start, to, n,
    math.floor(a / 256), a % 256, string.format(ARGV[6], a % ${JOBS}, a % ${NODES}, a % ${NODES})))
  redis.call("ZADD", KEYS[1], 0, "e" .. to .. " " .. start)
end`;
const NAMES = ["checkout-api.web[12]", "payments", "checkout-api-%d", null, "web"];
const NODE = ["%08d-08ee-985f-1395-53c70c645997", "worker-eu-%d", "192.168.117.213", "eu-west-1a"];

async function filledHistory(lab: Lab, holdings: number) {
  const { admin, feed, store, keys, info } = await openStore(lab);
  const startMs = Date.now() - SPAN_MS;
  const progress = { index: feed.index, watchedAtMs: Date.now(), notedAtMs: Date.now(), reason: null };
  const history = { timeMs: startMs, changes: [], gaps: [], progress, continues: false };
  await store.commit({ message: heartbeat(feed.index, false), publish: false, trimAtMs: startMs, history });
  const empty = await info("used_memory");
  const lengthMs = Math.ceil(SPAN_MS / (holdings / ADDRESSES));
  for (let n = 0; n < holdings; n += ADDRESSES) {
    const allocation = JSON.stringify([...NAMES, ...NODE]);
    await admin.eval(FILL, 1, keys.history, n, n + ADDRESSES - 1, ADDRESSES, startMs, lengthMs, allocation);
  }
  const bytesEach = ((await info("used_memory")) - empty) / holdings;

  async function lookUpMs(by: Lookup) {
    const [a, timeMs] = [Math.floor(Math.random() * ADDRESSES), startMs + Math.floor(Math.random() * SPAN_MS)];
    const [key, holders] = SOUGHT[by](a);
    const search = { ...key, fromMs: timeMs, toMs: timeMs, matches: () => true, newestFirst: false, after: null, turn };
    const began = performance.now();
    const page = await readHistory(store.history, search, 1_000, false);
    const tookMs = performance.now() - began;
    const holder = idOf(Math.floor((timeMs - startMs) / lengthMs) * ADDRESSES + a);
    const found = page.holdings.map(({ allocation }) => allocation.id);
    assert(found.length === holders && found.includes(holder));
    return tookMs;
  }
  return { bytesEach, lookUpMs };
}

/** For the holder of address `a`: what to search by, and how many holdings have that at any moment. */
const SOUGHT = {
  address: (a: number) => [{ ips: [ipOf(a)] }, 1],
  job: (a: number) => [{ jobs: [`checkout-api-${a % JOBS}`] }, ADDRESSES / JOBS],
  node: (a: number) => [{ nodes: [`worker-eu-${a % NODES}`] }, ADDRESSES / NODES],
};
type Lookup = keyof typeof SOUGHT;

/** The median time to learn who held what at a moment, among 100,000 holdings and among `holdings`. */
export async function measureHistory(holdings: number) {
  const lab = await openLab();
  try {
    const [small, large] = [await filledHistory(lab, 100_000), await filledHistory(lab, holdings)];
    const lookups = [];
    for (const by of Object.keys(SOUGHT) as Lookup[]) {
      const [smallMs, largeMs] = [[], []];
      for (let n = 0; n < LOOKUPS; n++) {
        smallMs.push(await small.lookUpMs(by));
        largeMs.push(await large.lookUpMs(by));
      }
      lookups.push({ by, smallMs: median(smallMs), largeMs: median(largeMs) });
    }
    return { lookups, bytesEach: large.bytesEach };
  } finally {
    await lab.close();
  }
}

/** Redis's memory at its peak and afterwards, when `count` allocations appear at once before 30 subscribers. */
export async function measureMassChange(count: number) {
  const lab = await openLab();
  try {
    const { server, admin, feed, store, keys, info } = await openStore(lab);
    const subscribers = await lab.host.start(script("subscribers.js", server.url, keys.channel, 30, count));
    await until(async () => (await admin.pubsub("NUMSUB", keys.channel))[1] === 30);
    await store.takeLease("global");
    const began = performance.now();
    for (let first = 0; first < count; first += 500) {
      const rows = Array.from({ length: 500 }, (_, n) => {
        const id = idOf(first + n);
        return { id, record: record(id, { addresses: [address(ipOf(first + n))] }), evidence: evidence({ id }) };
      });
      const message = batch(feed.index, ...rows.map((row) => [null, row.record]));
      await store.commit({ message, publish: true, rows, trimAtMs: Date.now() });
      feed.apply(message);
    }
    await until(() => subscribers.stdout.includes("done"), "every subscriber to have every event", 300_000);
    const tookMs = performance.now() - began;
    return { tookMs, peakMb: (await info("used_memory_peak")) / 1e6, dataMb: (await info("used_memory")) / 1e6 };
  } finally {
    await lab.close();
  }
}
