import { expect, test, vi } from "vitest";
import { parseSet } from "../../src/sinks/nft/sets.ts";
import { NftSink } from "../../src/sinks/nft/sink.ts";
import { address, record } from "../model/samples.ts";

// A real service cannot be held just ahead of its consumer, so here the test plays both, and the kernel.
const kernel = vi.hoisted(() => new Map());
vi.mock("../../src/nftables/address-sets.ts", () => ({
  readSets: async () => new Map([...kernel].map(([name, ips]) => [name, { interval: false, ips: new Set(ips) }])),
  writeSets: async (_table, changes) => {
    for (const { name, first, remove, add } of changes)
      kernel.set(name, [...(first ? [] : kernel.get(name)).filter((ip) => !remove.includes(ip)), ...add]);
  },
}));

const [KNOWN, STRAY] = ["10.0.0.1", "10.0.0.66"];
const holder = record("a", { addresses: [address(KNOWN)] });

/** A sink that starts on a filled set, while a source fails. */
async function restarted(recheckMs) {
  kernel.set("s_v4", [KNOWN, STRAY]);
  const service = { selection: null };
  const options = { table: "t", specs: [parseSet("s=namespace=default")], recheckMs, isNameShared: async () => false };
  const sink = new NftSink({ ...options, wholeSelection: async () => service.selection }, { info() {}, warn() {} });
  const setAfter = async (...records) => {
    await sink.apply({ allocations: new Map(records.map((each) => [each.id, each])) }, true, ["a"]);
    return kernel.get("s_v4");
  };
  expect(await setAfter()).toEqual([KNOWN, STRAY]);
  return { service, setAfter };
}

test("an inherited address stays however far the records lag behind the service, and a stray one goes at once", async () => {
  const { service, setAfter } = await restarted(0);
  service.selection = { allocations: [holder], stale: false };
  for (let comparisons = 0; comparisons < 3; comparisons++) expect(await setAfter()).toEqual([KNOWN]);
  expect(await setAfter(holder)).toEqual([KNOWN]);
  expect(await setAfter()).toEqual([]);
});

test("it goes if its holder ends at the service before any record of it has come", async () => {
  const { service, setAfter } = await restarted(0);
  service.selection = { allocations: [holder], stale: false };
  expect(await setAfter()).toEqual([KNOWN]);
  service.selection = { allocations: [], stale: false };
  expect(await setAfter()).toEqual([]);
});

test("it goes with a record that came and went between two comparisons, though a source still fails", async () => {
  const { setAfter } = await restarted(3_600_000);
  expect(await setAfter(holder)).toEqual([KNOWN, STRAY]);
  expect(await setAfter()).toEqual([STRAY]);
});
