// Many allocations changing at once.

import { until } from "../lab/until.ts";
import { flood } from "./churn.ts";
import { type Rig, type Serve, script } from "./rig.ts";
import { count, mb, row, seconds, times } from "./rows.ts";
import { redisMb, vitalsText, withVitals } from "./vitals.ts";

const CHANNEL = "allocwatch:events";
const SUBSCRIBERS = 30;

/** Gives `changes` allocations new addresses within a second, and waits until a subscriber has heard of them all. */
async function move(rig: Rig, serve: Serve, changes: number) {
  const awaited = new Set<string>();
  const heard = { mb: 0, largestMb: 0 };
  const subscriber = rig.redis.connect().on("message", (_, text) => {
    heard.mb += text.length / 1e6;
    heard.largestMb = Math.max(heard.largestMb, text.length / 1e6);
    for (const { gained } of JSON.parse(text).events) for (const { ip } of gained) awaited.delete(ip);
  });
  await subscriber.subscribe(CHANNEL);
  const startedAt = performance.now();
  const vitals = await withVitals(rig, serve, async () => {
    await flood(rig.fleet, changes, 1, ({ ip }) => awaited.add(ip));
    await until(() => awaited.size === 0, "every change", 120_000).catch(() => {});
  }).finally(() => subscriber.disconnect());
  const took = `${seconds(performance.now() - startedAt)}, ${seconds(vitals.cpuMs)} of CPU, ${awaited.size} lost`;
  return {
    ...vitals,
    mb: heard.mb,
    text: `${took}; largest batch ${heard.largestMb.toFixed(1)} MB; ${vitalsText(vitals)}`,
  };
}

export async function measureMassChange(rig: Rig, serve: Serve, changes: number) {
  const redis = rig.redis.connect();
  const subscribed = async () => (await redis.pubsub("NUMSUB", CHANNEL))[1];
  const before = await subscribed();
  const subscribers = await rig.lab.host.start(script("subscribers.js", rig.redis.url, CHANNEL, SUBSCRIBERS, changes));
  await until(async () => (await subscribed()) >= before + SUBSCRIBERS);
  const moved = await move(rig, serve, changes).finally(() => subscribers.stop());
  const dataMb = await redisMb(redis);
  row(`A mass change of ${mb(moved.mb)}, ${SUBSCRIBERS} subscribers`, moved.text);
  row("Redis's peak meanwhile", `${times(moved.redisPeakMb, dataMb)} (${mb(moved.redisPeakMb)} for ${mb(dataMb)})`);
}

/** A start with every allocation on one address, against one with each on its own; and then moving them all apart. */
export async function measureOneAddress(rig: Rig) {
  const { fleet } = rig;
  const coldStart = async () => {
    await rig.redis.connect().flushall();
    return rig.serve();
  };
  const apart = await coldStart();
  await apart.process.stop();
  const ip = fleet.nextIp();
  await fleet.report(fleet.placed.map((placed) => Object.assign(placed, { ip })));
  // Nomad repeats its newest frame to each new reader of the stream, so that must not be the large one.
  await fleet.report(fleet.placed.slice(0, 1));
  const serve = await coldStart();
  const starts = `${times(serve.readyMs, apart.readyMs)} (${seconds(serve.readyMs)} against ${seconds(apart.readyMs)})`;
  row(`Start with ${count(fleet.placed.length)} allocations on one address`, starts);
  row("Moving them apart", (await move(rig, serve, fleet.placed.length)).text);
  await serve.process.stop();
}
