import { join } from "node:path";
import { expect, test } from "vitest";
import { Copy } from "../../src/client/copy.ts";
import { watch } from "../../src/client/index.ts";
import { nextIndex } from "../../src/model/message.ts";
import { served } from "../api/served.ts";
import { REPO, run, TSX, until } from "../lab/index.ts";
import { address, batch, filed, record } from "../model/samples.ts";
import { consume } from "./rig.ts";

const at = (id, ip, fields = {}) => record(id, { addresses: [address(ip)], ...fields });
const well = { stale: false, problem: null, sources: [] };
const summary = ({ events }) => events.map(({ type, id }) => `${type} ${id}`);

test("a consumer that falls far behind gets the net change, and what came and went is not kept for it", () => {
  const copy = new Copy({}, () => {});
  const [moved, ended] = [at("moved", "10.0.0.1"), at("ended", "10.0.0.2")];
  copy.replace(1, new Map([moved, ended].map((each) => [each.id, each])));
  copy.setFreshness(well);
  copy.take();
  copy.apply(batch(copy.index, [moved, at("moved", "10.0.0.2")], [ended, null]));
  for (let n = 0; n < 30_000; n++) {
    copy.apply(batch(copy.index, [null, record(`brief${n}`)]));
    copy.apply(batch(copy.index, [record(`brief${n}`), null]));
  }

  const first = copy.take();
  expect(summary(first).slice(0, 2)).toEqual(["changed moved", "removed ended"]);
  expect(first.events[0]).toMatchObject({ released: [{ ip: "10.0.0.1" }], gained: [{ ip: "10.0.0.2" }] });
  let backlog = first.events.length;
  for (let update = copy.take(); update !== null; update = copy.take()) backlog += update.events.length;
  expect(backlog).toBeLessThanOrEqual(10_000);
  expect([...first.allocations.keys()]).toEqual(["moved"]);
});

test("a reset in mid-stream becomes the difference, with no stale spell", async () => {
  const { url, feed, parking } = await served([at("a", "10.0.0.1"), at("b", "10.0.0.2")]);
  const seen = consume({ address: url });
  await until(() => parking.size > 0);
  feed.replace(nextIndex(feed.index), filed([at("b", "10.0.0.2"), at("c", "10.0.0.3")]));
  await until(() => seen.updates.length > 1);
  expect(seen.updates.map(summary)).toEqual([
    ["added a", "added b"],
    ["removed a", "added c"],
  ]);
  expect(seen.errors).toEqual([]);
});

test("a heartbeat moves the cursor past what the selector skipped, and a batch does not hide a failing source", async () => {
  const { url, parking, publish, setHealth } = await served([at("a", "10.0.0.1")]);
  const seen = consume({ address: url, select: { job: "shop" } });
  await until(() => parking.size > 0);
  const skipped = publish(record("other", { job: "db" }));
  setHealth({ sources: [{ name: "agents", state: "failing", message: "refused", answeredAt: null, nodes: ["n1"] }] });
  await until(() => seen.stale);
  const next = publish(at("b", "10.0.0.2"));
  await until(() => seen.allocations.has("b"));
  expect(seen.updates.slice(1)).toMatchObject([
    { index: skipped.index, stale: true, events: [] },
    { index: next.index, time: next.time, stale: true },
  ]);
});

test("there is no update until there is a snapshot, and then one even if it is empty", async () => {
  const { url, feed } = await served(null);
  const seen = consume({ address: url });
  await until(() => seen.errors.length > 1);
  expect(seen.errors[0]).toContain("no whole snapshot");
  expect(seen.updates).toEqual([]);
  feed.replace(nextIndex(0), filed());
  await until(() => seen.updates.length > 0);
  expect(seen.updates).toMatchObject([{ stale: false, events: [] }]);
});

test("throwing from onError ends the loop with that error", async () => {
  const { url } = await served(null);
  const onError = (cause) => {
    throw new Error("enough", { cause });
  };
  await expect(watch({ address: url, onError }).next()).rejects.toThrow("enough");
});

test("leaving the loop lets the process end, and HTTP never loads ioredis", async () => {
  const { url } = await served([at("a", "10.0.0.1")]);
  const script = `
    import { createRequire } from "node:module";
    import { watch } from ${JSON.stringify(join(REPO, "src/client/index.ts"))};
    for await (const { allocations } of watch({ address: "${url}" })) { console.log(allocations.size); break; }
    const loaded = Object.keys(createRequire(import.meta.url).cache).join();
    console.log(loaded.includes("undici"), loaded.includes("ioredis"));`;
  expect(await run([...TSX, "--input-type=module", "--eval", script])).toBe("1\ntrue false\n");
});

test.each([
  [{}, "either address or redis"],
  [{ address: "a", redis: "b" }, "either address or redis"],
  [{ address: [] }, "address is empty"],
  [{ address: "ftp://a" }, "is not an address"],
  [{ address: "a", selector: { job: "x" } }, "the option selector is not one of"],
  [{ address: "a", select: { jobs: "x" } }, '"jobs" is not one of namespace, job'],
  [{ address: "a", select: { job: undefined } }, "job is undefined"],
  [{ address: "a", select: { job: [] } }, "job is empty"],
  [{ address: "a", select: { ip: "10.1" } }, "ip is not an IP address"],
])("%j is refused before anything is asked", (options, message) => {
  expect(() => watch(options)).toThrow(message);
});
