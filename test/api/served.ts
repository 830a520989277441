import { pino } from "pino";
import { onTestFinished } from "vitest";
import { addApi } from "../../src/api/api.ts";
import { Metrics } from "../../src/api/metrics.ts";
import { Shares } from "../../src/api/request/shares.ts";
import { Feed } from "../../src/feed/feed.ts";
import { diffTables } from "../../src/feed/tables.ts";
import { WRITER_TABLE, writerTable } from "../../src/feed/writer-settings.ts";
import { Parking } from "../../src/http/parking.ts";
import { createServer } from "../../src/http/server.ts";
import { nextIndex } from "../../src/model/message.ts";
import { until } from "../lab/until.ts";
import { batch, filed } from "../model/samples.ts";

/** The real routes over a feed that the test writes to. With null, it has no snapshot. Other options go to the routes. */
export async function served(records = [], { events = 1_000, archive = null, ...context } = {}) {
  const feed = new Feed({ ms: 3_600_000, events }, archive);
  let freshness = { stale: false, problem: null, sources: [] };
  const refreshing = setInterval(() => feed.setFreshness(freshness), 500);
  feed.setFreshness(freshness);
  if (records !== null) feed.replace(nextIndex(0), filed(records));

  const stop = new AbortController();
  const parking = new Parking(stop.signal);
  const shares = new Shares();
  const metrics = new Metrics();
  const app = createServer({ host: "127.0.0.1", port: 0, auth: true }, pino({ level: "silent" }));
  const replica = { role: "writer", region: "global" };
  await addApi(app, {
    feed,
    parking,
    metrics,
    shares,
    replica,
    version: "0",
    ...context,
  });
  const url = await app.listen({ host: "127.0.0.1", port: 0 });
  onTestFinished(async () => {
    clearInterval(refreshing);
    stop.abort();
    app.server.closeAllConnections();
    await app.close();
  });

  async function get(path, headers = {}) {
    const response = await fetch(url + path, { headers });
    const text = await response.text();
    const body = response.headers.get("content-type").startsWith("application/json") ? JSON.parse(text) : text;
    return { status: response.status, body, index: Number(response.headers.get("x-allocwatch-index")) };
  }
  return {
    url,
    server: app.server,
    shares,
    feed,
    parking,
    metrics,
    get,
    /** Resolves once the query is parked. */
    async park(path, headers = {}) {
      const before = parking.size;
      const answer = get(path, headers);
      await until(() => parking.size > before);
      return { answer };
    },
    /** Publishes one batch that sets records, or removes those given by ID. */
    publish(...changes) {
      const pairs = changes.map((each) => [feed.records.get(each.id ?? each) ?? null, each.id ? each : null]);
      const message = batch(feed.index, ...pairs);
      feed.apply(message);
      return message;
    },
    setMetaKeys(...metaKeys) {
      const tables = new Map([[WRITER_TABLE, writerTable({ metaKeys, policies: false })]]);
      feed.apply(batch(feed.index), diffTables(feed.tables, tables));
    },
    setHealth(fields) {
      freshness = { ...freshness, ...fields };
      feed.setFreshness(freshness);
    },
  };
}
