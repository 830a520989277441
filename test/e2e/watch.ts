import { expect } from "vitest";
import { eventually, job, record, startServe, until } from "../lab/index.ts";

export const ips = (addresses) => addresses.map(({ ip }) => ip).sort();

/** Starts `serve` under its own Redis prefix, and follows both of its outputs. */
export async function watch(nomad, redis, { args = [], env = {} } = {}) {
  const prefix = nomad.lab.uniqueName("feed");
  const pubsub = await record(redis.connect(), `${prefix}:events`);
  const serve = await startServe(nomad.lab, {
    args: ["--redis-prefix", prefix, ...args],
    env: { ...nomad.env, ...redis.env, ...env },
  });
  const start = await serve.api.get("/v1/allocations");

  /** Waits until HTTP and pub/sub give the same record and it has these fields. */
  const shows = (id, fields) =>
    eventually(async () => {
      const { allocation } = await serve.api.get(`/v1/allocation/${id}`);
      expect(allocation).toMatchObject(fields);
      expect(pubsub.latest(id)).toEqual(allocation);
      return allocation;
    });

  /** Waits until both outputs have dropped the allocation, and gives the event that did. */
  const drops = (id) =>
    eventually(async () => {
      expect(pubsub.latest(id)).toBeNull();
      expect((await serve.api.fetch(`/v1/allocation/${id}`)).status).toBe(404);
      return pubsub.events(id).at(-1);
    });

  /** Sends a marker through Nomad. Once it is out, so is whatever Nomad's earlier changes were going to cause. */
  async function flush() {
    const marker = job(nomad.lab.uniqueName("marker"));
    const [{ ID }] = await nomad.run(marker);
    await shows(ID, { state: "running" });
    await nomad.stop(marker);
    await drops(ID);
  }

  /** Starts a blocking query, and resolves once the server holds it. */
  async function park(path) {
    const parked = () => serve.metric("allocwatch_parked_queries");
    const before = await parked();
    const answer = serve.api.get(`${path}&wait=5m`);
    answer.catch(() => {}); // A test that failed first leaves it to the lab's closing.
    await until(async () => (await parked()) > before, `${path} to be parked`);
    return { answer };
  }

  /** Checks the whole run: an unbroken chain, the same over HTTP, that leads from the first snapshot to the last. */
  async function expectOneHistory() {
    const end = await serve.api.get("/v1/allocations");
    await pubsub.reach(end.index);
    const inRange = ({ type, index }) => type !== "heartbeat" && index > start.index && index <= end.index;
    const batches = pubsub.messages.filter(inRange);
    const records = new Map(start.allocations.map((each) => [each.id, each]));
    let index = start.index;
    for (const batch of batches) {
      expect(batch.prevIndex).toBe(index);
      for (const { id, before, after } of batch.events) {
        expect(before).toEqual(records.get(id) ?? null);
        expect(after).not.toEqual(before);
        if (after) records.set(id, after);
        else records.delete(id);
      }
      index = batch.index;
    }
    expect(records).toEqual(new Map(end.allocations.map((each) => [each.id, each])));

    const logged = [];
    for (let cursor = start.index; cursor < end.index; ) {
      const page = await serve.api.get(`/v1/events?index=${cursor}`);
      logged.push(...page.batches);
      cursor = page.index;
    }
    // HTTP leaves out the batches without events, and closes the chain over them.
    const told = batches.filter(({ events }) => events.length > 0);
    const chained = told.map((batch, n) => ({ ...batch, prevIndex: told[n - 1]?.index ?? start.index }));
    expect(logged.filter(inRange)).toEqual(chained);
  }

  return {
    ...serve,
    pubsub,
    shows,
    drops,
    flush,
    park,
    expectOneHistory,
    index: async () => (await serve.api.get("/v1/allocations")).index,
    /** Every IP that pub/sub has ever listed for an allocation. */
    everListed: (id) => [...new Set(ips(pubsub.events(id).flatMap(({ after }) => after?.addresses ?? [])))],
    gained: (id) => ips(pubsub.events(id).flatMap((event) => event.gained)),
    released: (id) => ips(pubsub.events(id).flatMap((event) => event.released)),
  };
}
