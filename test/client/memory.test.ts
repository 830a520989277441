import { expect, test } from "vitest";
import { nextIndex } from "../../src/model/message.ts";
import { served } from "../api/served.ts";
import { until } from "../lab/until.ts";
import { address, filed, NODE, record } from "../model/samples.ts";
import { consume } from "./rig.ts";

// The library, when the service starts again with no stored evidence.

const www = { name: "www", provider: "consul", address: null, port: 80, tags: [], health: "passing" };
const from = (source, ip) => address(ip, { sources: [source] });
const inConsul = (id, ip) => record(id, { addresses: [from("consul", ip)], services: [www], health: "passing" });
const withoutConsul = (id) => record(id, { addressStatus: "pending", health: "pending", ready: false });
const unwell = (name, state = "failing") => ({ name, state, message: "away", answeredAt: null, nodes: null });

async function restarting(records, select, after, ...sources) {
  const service = await served(records);
  const seen = consume({ address: service.url, select });
  await until(() => seen.stale === false);
  service.setHealth({ sources });
  service.feed.replace(nextIndex(service.feed.index), filed(after));
  await until(() => seen.updates.length > 1);
  return { ...service, seen };
}

test.each([{}, { service: "www" }, { ready: true }, { ip: "10.0.0.0/24" }])(
  "%j keeps what only a failing Consul knew, for as long as each allocation lives",
  async (select) => {
    const before = ["a", "b", "c"].map((id, n) => inConsul(id, `10.0.0.${n + 1}`));
    const after = ["a", "b"].map(withoutConsul);
    const { seen, publish, setHealth } = await restarting(before, select, after, unwell("consul"));
    expect([seen.stale, seen.revoked, [...seen.allocations.values()]]).toEqual([
      true,
      ["10.0.0.3"],
      before.slice(0, 2),
    ]);

    publish("b");
    await until(() => !seen.granted.has("10.0.0.2"));
    publish(before[0]);
    setHealth({ sources: [] });
    await until(() => !seen.stale);
    publish(inConsul("d", "10.0.0.4"));
    await until(() => seen.granted.has("10.0.0.4"));
    expect([seen.revoked, [...seen.granted], seen.errors]).toEqual([
      ["10.0.0.3", "10.0.0.2"],
      ["10.0.0.1", "10.0.0.4"],
      [],
    ]);
  },
);

test("what Consul does not confirm once it is back is released", async () => {
  const { seen, setHealth } = await restarting([inConsul("a", "10.0.0.1")], {}, [withoutConsul("a")], unwell("consul"));
  expect(seen.revoked).toEqual([]);
  setHealth({ sources: [] });
  await until(() => !seen.stale);
  expect([seen.revoked, seen.allocations.get("a")]).toEqual([["10.0.0.1"], withoutConsul("a")]);
});

test("with no source failing, a task that is restarting loses its address in the snapshot itself", async () => {
  const { seen } = await restarting([inConsul("a", "10.0.0.1")], {}, [withoutConsul("a")]);
  expect(seen.updates.slice(1)).toMatchObject([{ stale: false, events: [{ released: [{ ip: "10.0.0.1" }] }] }]);
});

test("what an agent knew stands until it reports, the task restarts, or another allocation has the address", async () => {
  const seenByAgent = (id, ...ips) => record(id, { addresses: ips.map((ip) => from("agent", ip)) });
  const unobserved = (id) => record(id, { addressStatus: "unobserved" });
  const { seen, publish } = await restarting(
    [seenByAgent("two", "10.0.0.1", "10.0.0.2"), seenByAgent("restarts", "10.0.0.3"), seenByAgent("loses", "10.0.0.4")],
    {},
    [record("two", { addresses: [address("10.0.0.1")] }), unobserved("restarts"), unobserved("loses")],
  );
  expect([seen.stale, seen.revoked]).toEqual([true, []]);

  publish({ ...unobserved("restarts"), state: "stopping", ready: false });
  await until(() => seen.allocations.get("restarts").state === "stopping");
  expect(seen.revoked).toEqual([]);
  publish(record("restarts", { addressStatus: "pending" }));
  publish(record("heir", { addresses: [address("10.0.0.4")] }));
  await until(() => seen.allocations.has("heir"));
  expect([seen.stale, seen.revoked]).toEqual([true, ["10.0.0.3", "10.0.0.4"]]);

  publish(seenByAgent("two", "10.0.0.1"));
  await until(() => !seen.stale);
  expect([...seen.granted].sort()).toEqual(["10.0.0.1", "10.0.0.4"]);
});

test("an instance whose check failed is not ready while its check has yet to be read again", async () => {
  const having = (health, ready) => record("a", { health, ready, services: [{ ...www, provider: "nomad", health }] });
  const reading = { ...unwell("checks", "starting"), nodes: [NODE.id] };
  const { seen, publish } = await restarting([having("failing", false)], {}, [having("unobserved", true)], reading);
  expect(seen.allocations.get("a")).toEqual(having("failing", false));
  publish(having("passing", true));
  await until(() => seen.allocations.get("a").ready);
});
