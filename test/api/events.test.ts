import { expect, test } from "vitest";
import { nextIndex } from "../../src/model/message.ts";
import { until } from "../lab/until.ts";
import { address, filed, record } from "../model/samples.ts";
import { served } from "./served.ts";

const shop = record("a", { addresses: [address("10.0.0.1")] });
const db = record("b", { job: "db" });

test("needs an index, and is a 410 for one that is not on the retained chain", async () => {
  const { feed, get, publish } = await served([], { events: 2 });
  const trimmed = feed.index;
  const batches = [publish(shop), publish(db), publish("a")];
  expect((await get("/v1/events")).status).toBe(400);
  expect((await get(`/v1/events?index=${batches[0].index}`)).body.batches).toEqual(batches.slice(1));
  for (const index of [trimmed, feed.index + 1]) {
    expect(await get(`/v1/events?index=${index}`)).toMatchObject({ status: 410, body: { error: { code: "gone" } } });
  }
});

test("a parked query gets a 410 when the snapshot is built anew", async () => {
  const { feed, park } = await served();
  const { answer } = await park(`/v1/events?index=${feed.index}`);
  feed.replace(nextIndex(feed.index), filed());
  expect((await answer).status).toBe(410);
});

test("through a selector, records come and go, the chain is unbroken and the cursor skips the rest", async () => {
  const { feed, get, publish } = await served();
  const from = feed.index;
  const batches = [publish(db), publish(shop), publish("b"), publish({ ...shop, state: "stopping" }), publish(db)];
  expect((await get(`/v1/events?job=shop&state=running&index=${from}`)).body).toMatchObject({
    index: batches[4].index,
    batches: [
      { prevIndex: from, index: batches[1].index, events: [{ type: "added", gained: shop.addresses }] },
      { prevIndex: batches[1].index, events: [{ type: "removed", after: null, released: shop.addresses }] },
    ],
  });
  expect((await get(`/v1/events?job=other&index=${from}&wait=0`)).body).toEqual({
    index: feed.index,
    stale: false,
    batches: [],
  });
});

test("a parked query outlasts the retention of what it skips", async () => {
  const { feed, park, publish } = await served([], { events: 1 });
  const from = feed.index;
  const { answer } = await park(`/v1/events?job=shop&index=${from}`);
  for (const change of [db, "b", db, shop]) publish(change);
  expect((await answer).body.batches).toMatchObject([{ prevIndex: from, events: [{ id: "a" }] }]);
});

test("server-sent events resume from Last-Event-ID, and carry heartbeats and resets on one chain", async () => {
  const { url, feed, publish, setHealth } = await served();
  const [first, second, skipped] = [publish(shop), publish("a"), publish(db)];
  const headers = { accept: "text/event-stream", "last-event-id": String(first.index) };
  const response = await fetch(`${url}/v1/events?job=shop&index=1`, { headers });
  const chunks = [];
  const text = () => Buffer.concat(chunks).toString();
  response.body.pipeTo(new WritableStream({ write: (chunk) => void chunks.push(chunk) })).catch(() => {});
  const messages = () => [...text().matchAll(/^data: (.*)\n\n/gm)].map(([, json]) => JSON.parse(json));
  const arrives = (fields) => until(() => expect(messages()).toContainEqual(expect.objectContaining(fields)) ?? true);

  await arrives({ type: "heartbeat", prevIndex: second.index, index: skipped.index, stale: false });
  expect(messages()[0]).toEqual(second);
  expect(text()).toContain(`id: ${second.index}\n`);
  await arrives(publish(shop));
  setHealth({ stale: true });
  await arrives({ type: "heartbeat", prevIndex: feed.index, index: feed.index, stale: true });
  feed.replace(nextIndex(feed.index), filed());
  await arrives({ type: "reset", prevIndex: null, index: feed.index });
});
