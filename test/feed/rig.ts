import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setImmediate } from "node:timers/promises";
import { pino } from "pino";
import { afterAll, beforeAll, onTestFinished } from "vitest";
import { unpackEvidence } from "../../src/evidence/packed.ts";
import { Feed } from "../../src/feed/feed.ts";
import { MemoryStore } from "../../src/feed/memory.ts";
import { RedisConnection } from "../../src/feed/redis/connection.ts";
import { RedisStore } from "../../src/feed/redis/store.ts";
import { StoredFeed } from "../../src/feed/redis/stored.ts";
import { parseRedisUrl } from "../../src/feed/redis/url.ts";
import { readHistory } from "../../src/history/read.ts";
import { Recorder } from "../../src/history/recorder.ts";
import { END_OF_TIME_MS } from "../../src/history/store.ts";
import { Clock } from "../../src/watcher/clock.ts";
import { Lease } from "../../src/watcher/lease.ts";
import { Ledger } from "../../src/watcher/ledger.ts";
import { Publisher } from "../../src/watcher/publisher.ts";
import { openLab, startRedis, until } from "../lab/index.ts";
import { evidence, NODE } from "../model/samples.ts";

// The real publisher and stores. The test stands in for the sources, so that it chooses each ordering and fault.

export const NOMAD_OK = { name: "nomad", state: "ok", message: null, answeredAt: null, nodes: [] };
const DAY_MS = 86_400_000;

/** One Redis for the tests of a suite. Each takes a prefix of its own with `shared.feed()`. */
export function sharedRedis() {
  const shared = {
    lab: undefined,
    server: undefined,
    admin: undefined,
    feed: (options = {}) => ({ url: shared.server.url, prefix: shared.lab.uniqueName("feed"), ...options }),
  };
  beforeAll(async () => {
    shared.lab = await openLab();
    shared.server = await startRedis(shared.lab);
    shared.admin = shared.server.connect();
  });
  afterAll(() => shared.lab?.close());
  return shared;
}

export function temporaryDirectory() {
  const directory = mkdtempSync(join(tmpdir(), "awdata-"));
  onTestFinished(() => rmSync(directory, { recursive: true, force: true }));
  return directory;
}

/** A replica's feed and store: in Redis if there is a `url`. It does nothing until it is told to follow or write. */
export function replica({
  url,
  prefix,
  channel,
  retention,
  history,
  dataDir = url ? undefined : temporaryDirectory(),
} = {}) {
  const logs = [];
  const log = pino({}, { write: (line) => logs.push(line) });
  const limits = { ms: 90 * DAY_MS, holdings: 100_000, ...history };
  retention = { ms: DAY_MS, events: 100_000, ...retention };
  const target = url && parseRedisUrl(url);
  const stored = url && new StoredFeed(new RedisConnection(target), prefix, channel);
  const feed = new Feed(retention, stored ?? null);
  const store = url
    ? new RedisStore(feed, stored, { target, retention, history: limits, warn: (text) => log.warn(text) })
    : new MemoryStore(feed, limits, dataDir, log);

  let running = { stop: new AbortController(), done: Promise.resolve() };
  async function stop() {
    running.stop.abort();
    await running.done;
  }
  function run(loop) {
    const controller = new AbortController();
    running = { stop: controller, done: loop(controller.signal) };
  }
  onTestFinished(async () => {
    await stop();
    await store.close();
  });

  return {
    feed,
    store,
    stored,
    keys: stored?.keys,
    logs,
    stop,

    follow() {
      run((signal) => store.follow(signal));
      return this;
    },

    /** Takes over as the writer. The sources report `cluster` (ID to addresses), or else what was inherited. */
    async write(cluster, sourceFields = {}) {
      await stop();
      const lease = new Lease(store, "global");
      await lease.acquire(feed, log, () => {}, new AbortController().signal);
      const inheritance = await store.inherit();
      const ledger = new Ledger({ region: "global", scopes: [], consul: false });
      ledger.setNodes([NODE]);
      for (const each of inheritance.evidence.values()) ledger.set(unpackEvidence(each), each);
      if (cluster !== undefined) {
        for (const id of inheritance.evidence.keys()) ledger.delete(id);
        for (const [id, ips] of Object.entries(cluster)) ledger.set(placed(id, ips));
      }
      const settings = { metaKeys: [], policies: false };
      const sources = {
        ledger,
        settings,
        listed: true,
        awaited: false,
        outdated: false,
        all: [NOMAD_OK],
        ...sourceFields,
      };
      const watcher = Object.assign(sources, { oldestChangeMs: null, statuses: () => sources.all });
      const term = {
        ...{ feed, store, lease, log, meter: { published() {}, lag() {} } },
        clock: new Clock(inheritance.writtenAtMs),
        recorder: store.history && new Recorder(store.history, feed, log),
      };
      const publisher = new Publisher(term, watcher, inheritance);
      run((signal) => publisher.run(signal).finally(() => lease.release()));
      await until(() => !feed.freshness.stale, "the writer to be current");
      return {
        ledger,
        /** Gives allocations these addresses, or ends them with null. Resolves with the time of the last batch. */
        async set(changes) {
          const before = feed.index;
          for (const [id, ips] of Object.entries(changes)) ips ? ledger.set(placed(id, ips)) : ledger.delete(id);
          const shown = (id) => feed.records.get(id)?.addresses.map(({ ip }) => ip) ?? null;
          await until(() => Object.entries(changes).every(([id, ips]) => String(shown(id)) === String(ips)));
          return Date.parse((await feed.above(before)).at(-1)?.time);
        },
        report(fields) {
          Object.assign(sources, fields);
          ledger.changed.notify();
        },
      };
    },

    history(search = {}, limit = 1_000) {
      const everything = { fromMs: 0, toMs: END_OF_TIME_MS, matches: () => true, newestFirst: false, after: null };
      const matches = (holding) => isSought(holding, search);
      return readHistory(
        store.history,
        { ...everything, matches, turn: setImmediate, ...search },
        limit,
        feed.freshness.stale,
      );
    },
  };
}

export function isSought({ ip, allocation: { id, job, parentJob, node } }, { ips, allocations, jobs, nodes }) {
  const has = (wanted, ...names) => wanted?.some((name) => names.includes(name)) ?? true;
  return has(ips, ip) && has(allocations, id) && has(jobs, job, parentJob) && has(nodes, node.id, node.name);
}

export function placed(id, ips) {
  return evidence({ id, ips }, { network: "cni/frontend", tasks: [] });
}

/** What a feed says: each allocation's addresses. */
export function addressesIn(feed) {
  return Object.fromEntries([...feed.records.values()].map(({ id, addresses }) => [id, addresses.map(({ ip }) => ip)]));
}
