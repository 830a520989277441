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

/** Further apart than the 50 ms for which Nomad gathers reports, so that each tick has a commit of its own. */
const TICK_MS = 60;
const TICKS = 667;
export const DELAY_SECONDS = (TICKS * TICK_MS) / 1000;

export interface DelayOptions {
  /** Fifty changes a second, and 2,000 in all, unless these say otherwise. */
  ticks?: number;
  tickMs?: number;
  perTick?: number;
  /** Forces one after 15 s. */
  reconcile?: boolean;
  /** What else happens to each changed allocation. */
  also?: (placed: Placed) => Promise<unknown>;
  /** Those that change, in turn. */
  own?: Placed[];
}

export async function measureDelay(rig: Rig, serve: Serve, options: DelayOptions = {}) {
  const { fleet } = rig;
  const { ticks = TICKS, tickMs = TICK_MS, perTick = 3, also } = options;
  const own = options.own ?? fleet.placed.filter(({ job }) => job === "job-0");
  const listening = await listen(rig, serve, "&job=job-0");
  const reconciles = () => serve.metric("reconciles_total");
  const before = await reconciles();
  const change = async (n: number) => {
    const placed = own[n % own.length];
    await readdress(fleet, [placed], listening.sent);
    await also?.(placed);
  };
  await steadily(1000 / tickMs, (ticks * tickMs) / 1000, async (tick) => {
    // A new namespace makes the service subscribe anew and reconcile.
    const isDue = options.reconcile && tick === Math.round(15_000 / tickMs);
    if (isDue) await fleet.api.put("/v1/namespace", { Name: `namespace-${Date.now()}` });
    await Promise.all(Array.from({ length: perTick }, (_, n) => change(tick * perTick + n)));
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
