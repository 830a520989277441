import { until } from "../lab/until.ts";
import { readdress } from "./churn.ts";
import { measureDelay } from "./delay.ts";
import { type Rig, type Serve, script } from "./rig.ts";

async function park(rig: Rig, serve: Serve, count: number, job: string) {
  const { index } = await serve.api.get("/v1/status");
  const path = `/v1/allocations?job=${job}&index=${index}&wait=5m`;
  const clients = await rig.lab.host.start(script("park.js", serve.api.url, count, path));
  await until(async () => (await serve.metric("parked_queries")) >= count, "the queries to park", 200_000);
  return { clients, answered: () => clients.stdout.match(/answered/g)?.length ?? 0 };
}

/** The delay with a query parked on each of `count` other jobs, and how many of those were woken. */
export async function measureParked(rig: Rig, serve: Serve, count: number) {
  const { clients, answered } = await park(rig, serve, count, "other-{n}");
  const delay = await measureDelay(rig, serve);
  const woken = answered();
  await clients.stop();
  return { delay, woken };
}

/** How often an answer is serialised when one change wakes `count` clients for it. */
export async function measureSharedAnswer(rig: Rig, serve: Serve, count: number) {
  const { clients, answered } = await park(rig, serve, count, "job-0");
  const before = await serve.metric("answers_serialised_total");
  await readdress(rig.fleet, [rig.fleet.placed[0]]);
  await until(() => answered() === count, "every answer");
  await clients.stop();
  return (await serve.metric("answers_serialised_total")) - before;
}
