import { createInterface } from "node:readline";
import { request } from "undici";
import { until } from "../lab/until.ts";
import { flood, readdress, steadily } from "./churn.ts";
import type { Placed } from "./fleet.ts";
import type { Rig, Serve } from "./rig.ts";

const WAYS = ["limit", "redis", "http"] as const;
type Way = (typeof WAYS)[number];

/** Times each new address from the node's report to a bare reader of Nomad's stream, a subscriber and a parked query. */
async function listen(rig: Rig, serve: Serve, selector: string) {
  const sentAt = new Map<string, number>();
  const delays: Record<Way, Map<string, number>> = { limit: new Map(), redis: new Map(), http: new Map() };
  const saw = (way: Way, ip: string) => {
    const since = sentAt.get(ip);
    if (since !== undefined && !delays[way].has(ip)) delays[way].set(ip, performance.now() - since);
  };
  const sawBatch = (way: Way, batch) => {
    for (const { gained } of batch.events) for (const { ip } of gained) saw(way, ip);
  };
  const stop = new AbortController();
  const { signal } = stop;

  const stream = await request(`${rig.fleet.api.url}/v1/event/stream?topic=Allocation&namespace=*&index=${2 ** 52}`, {
    signal,
  });
  createInterface(stream.body)
    .on("error", () => {})
    .on("line", (line) => {
      for (const { Payload } of JSON.parse(line).Events ?? []) saw("limit", Payload.Allocation.NetworkStatus?.Address);
    });

  const subscriber = rig.redis.connect().on("message", (_, text) => sawBatch("redis", JSON.parse(text)));
  await subscriber.subscribe("allocwatch:events");

  let { index } = await serve.api.get("/v1/status");
  const polling = (async () => {
    while (!signal.aborted) {
      const answer = await (
        await request(`${serve.api.url}/v1/events?index=${index}${selector}`, { signal, headers: serve.api.headers })
      ).body.json();
      for (const batch of answer.batches) sawBatch("http", batch);
      index = answer.index;
    }
  })().then(
    () => null,
    (error) => (signal.aborted ? null : error),
  );

  return {
    sent: ({ ip }: Placed) => sentAt.set(ip, performance.now()),
    async finish() {
      const over = () => !serve.process.running || WAYS.every((way) => delays[way].size === sentAt.size);
      await until(over, "every change", 120_000).catch(() => {});
      stop.abort();
      subscriber.disconnect();
      const failure = await polling;
      if (failure !== null) throw failure;
      return { delays, changes: sentAt.size, lost: 2 * sentAt.size - delays.redis.size - delays.http.size };
    },
  };
}

export function percentiles(delays: Map<string, number>) {
  const sorted = [...delays.values()].sort((a, b) => a - b);
  const at = (share: number) => sorted[Math.ceil(share * sorted.length) - 1];
  return { p50: at(0.5), p99: at(0.99) };
}

export type Delay = Awaited<ReturnType<typeof measureDelay>>;

/**
 * Ten changes a second, to each of `own` in turn, and a reconcile after 15 s and each minute from then. `also` is what
 * else happens to each changed allocation.
 */
export async function measureDelay(
  rig: Rig,
  serve: Serve,
  seconds: number,
  also?: (placed: Placed) => Promise<unknown>,
  own = rig.fleet.placed.filter(({ job }) => job === "job-0"),
) {
  const { fleet } = rig;
  const listening = await listen(rig, serve, "&job=job-0");
  const reconciles = () => serve.metric("reconciles_total");
  const before = await reconciles();
  await steadily(10, seconds, async (n) => {
    // A new namespace makes the service subscribe anew and reconcile.
    if (n % 600 === 150) await fleet.api.put("/v1/namespace", { Name: `namespace-${Date.now()}` });
    const placed = own[n % own.length];
    await readdress(fleet, [placed], listening.sent);
    await also?.(placed);
  });
  const { delays, changes, lost } = await listening.finish();
  const [limit, redis, http] = WAYS.map((way) => percentiles(delays[way]));
  return { limit, redis, http, changes, lost, reconciles: (await reconciles()) - before };
}

export async function measureBurst(rig: Rig, serve: Serve, perSecond: number, seconds: number) {
  const listening = await listen(rig, serve, "");
  const startedAt = performance.now();
  await flood(rig.fleet, perSecond, seconds, listening.sent);
  const tookMs = performance.now() - startedAt;
  const { delays, changes, lost } = await listening.finish();
  const behindMs = (way: Way) =>
    [...delays[way]].reduce((most, [ip, delay]) => Math.max(most, delay - (delays.limit.get(ip) ?? delay)), 0);
  return { changes, lost, perSecond: (changes / tookMs) * 1000, redisMs: behindMs("redis"), httpMs: behindMs("http") };
}
