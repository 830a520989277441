import { readFileSync } from "node:fs";
import { afterAll, beforeAll, expect, test } from "vitest";
import { parseEvidence } from "../../src/evidence/stored.ts";
import { Ledger } from "../../src/watcher/ledger.ts";
import { describeWith, openLab, record, startNomad, startRedis, startServe, until } from "../lab/index.ts";
import { asReleased } from "../release/release.ts";

const describe = await describeWith("nomad", "redis-server");

/** The commands that make Redis hold what a real run stored in format 1. This file never changes. */
const commands = JSON.parse(readFileSync(new URL("format-1.json", import.meta.url), "utf8"));
const stored = (key) => commands.filter(([, name]) => name === `{allocwatch}:${key}`).map((command) => command.at(-1));
const records = stored("allocations")
  .map((json) => JSON.parse(json))
  .sort((a, b) => (a.id < b.id ? -1 : 1));
const batches = stored("log").map((json) => JSON.parse(json));

const eventAsReleased = ({ before, after, ...event }) => ({
  ...event,
  before: before && asReleased(before),
  after: after && asReleased(after),
});

test("the evidence stored in format 1 gives the records stored beside it", () => {
  const ledger = new Ledger({ region: "global", scopes: [], consul: true });
  ledger.setNodes(records.map(({ node }) => node));
  for (const json of stored("evidence")) ledger.set(parseEvidence(json));
  const resolved = ledger.take().map(({ record }) => record);
  expect(resolved).toHaveLength(records.length);
  for (const old of records) expect(resolved.find(({ id }) => id === old.id)).toMatchObject(old);
});

describe("a feed stored in format 1", () => {
  let lab, redis;
  beforeAll(async () => {
    lab = await openLab();
    redis = await startRedis(lab);
    const client = redis.connect();
    for (const command of commands) await client.call(...command);
  });
  afterAll(() => lab?.close());

  test("is served whole, with its log", async () => {
    const { api } = await startServe(lab, { env: { ...redis.env, NOMAD_ADDR: `127.0.0.1:${await lab.freePort()}` } });
    const { allocations, ...answer } = await api.get("/v1/allocations");
    expect(answer).toEqual({ index: batches.at(-1).index, stale: true });
    expect(allocations.map(asReleased)).toEqual(records);
    const log = (await api.get(`/v1/events?index=${batches[0].prevIndex}`)).batches;
    expect(log.map((batch) => ({ ...batch, events: batch.events.map(eventAsReleased) }))).toEqual(batches);

    const logged = log.flatMap(({ events }) => events).flatMap(({ before, after }) => [before, after]);
    for (const each of [...allocations, ...logged.filter(Boolean)]) {
      expect(each).toMatchObject({ jobVersion: null, canary: false, health: "unobserved" });
      expect([each.meta, each.ready]).toEqual([{}, each.state === "running"]);
      for (const { health } of each.services) expect(health).toBe("unobserved");
    }
  });

  test("is carried on by a new writer, with no reset", async () => {
    const { messages, events } = await record(redis.connect());
    // This Nomad has none of the stored allocations.
    await startServe(lab, { env: { ...redis.env, ...(await startNomad(lab)).env } });
    await until(() => events().length === records.length);
    expect(messages.filter(({ type }) => type !== "heartbeat")).toMatchObject([
      // This format did not store what the writer runs with, so that comes first.
      { type: "batch", prevIndex: batches.at(-1).index, events: [] },
      { type: "batch" },
    ]);
    expect(new Set(events().map(({ before }) => asReleased(before)))).toEqual(new Set(records));
  });
});
