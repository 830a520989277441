import fc from "fast-check";
import { expect, test } from "vitest";
import { applyEvents, diff } from "../../src/model/diff.ts";
import { identity } from "../../src/model/record.ts";
import { compileSelector, selectEvents } from "../../src/model/selector.ts";
import { batchesOf } from "../../src/watcher/batches.ts";
import { Ledger } from "../../src/watcher/ledger.ts";
import { address, evidence, record, SEEDED, steps } from "../model/samples.ts";

function split(events, size) {
  const byId = new Map(events.map((event) => [event.id, event]));
  return [...batchesOf([...byId.keys()], (id) => byId.get(id), size)].filter((batch) => batch.length > 0);
}

/** Plays the steps through a ledger, and gives the events of each with the snapshot that a fresh ledger makes then. */
function* play(script) {
  const rules = { region: "global", scopes: [], consul: false };
  const ledger = new Ledger(rules);
  const published = new Map();
  for (const step of script) {
    for (const { id, job, network, ips } of step) {
      if (ips === null) ledger.delete(id);
      else ledger.set(evidence({ id, job, ips, nodeId: id < "e" ? "n1" : "n2" }, { network, tasks: [] }));
    }
    // In slices, as the publisher takes a large change.
    const taken = new Map();
    let rows = 0;
    const everySecondRow = () => ++rows % 2 === 0;
    while (!ledger.settled) for (const { id, record } of ledger.take(everySecondRow)) taken.set(id, record);
    const events = [...taken].flatMap(([id, record]) => diff(published.get(id) ?? null, record) ?? []);
    applyEvents(published, events);
    const fresh = new Ledger(rules);
    for (const id of ledger.ids()) fresh.set(ledger.get(id));
    yield { ledger, published, events, snapshot: new Map(fresh.take().map(({ id, record }) => [id, record])) };
  }
}

const property = (check) => fc.assert(fc.property(steps, check), SEEDED);

test("a snapshot plus the batches after it equals every later snapshot", () => {
  property((script) => {
    const records = new Map();
    for (const { events, snapshot } of play(script)) {
      for (const part of split(events, 2)) applyEvents(records, part);
      expect(records).toEqual(snapshot);
    }
  });
});

test("the same holds through a selector", () => {
  const selector = compileSelector({ job: ["shop"], ip: ["10.0.0.2/31"] });
  property((script) => {
    const records = new Map();
    for (const { events, snapshot } of play(script)) {
      applyEvents(records, selectEvents(events, selector));
      expect(records).toEqual(new Map([...snapshot].filter(([, record]) => selector.matches(record))));
    }
  });
});

test("a firewall that follows gained and released holds exactly the undisputed addresses, and never one twice", () => {
  property((script) => {
    const granted = new Set();
    for (const { events, snapshot } of play(script)) {
      for (const part of split(events, 1)) {
        for (const { before, released } of part) {
          for (const each of released) expect(granted.delete(identity(each, before))).toBe(true);
        }
        for (const { after, gained } of part) {
          for (const each of gained) {
            expect(granted).not.toContain(identity(each, after));
            granted.add(identity(each, after));
          }
        }
      }
      const claimed = [...snapshot.values()].flatMap((record) =>
        record.addresses.map((each) => identity(each, record)),
      );
      expect(granted).toEqual(new Set(claimed.filter((key) => claimed.indexOf(key) === claimed.lastIndexOf(key))));
    }
  });
});

test("a second pass publishes nothing", () => {
  property((script) => {
    for (const { ledger, published } of play(script)) {
      for (const id of published.keys()) ledger.touch(id);
      expect(ledger.take().flatMap(({ id, record }) => diff(published.get(id), record) ?? [])).toEqual([]);
    }
  });
});

test("a large change is cut into batches of 500, and an address that changes hands stays in one", () => {
  const holder = (id, n) => record(id, { addresses: [address(`10.0.${n >> 8}.${n & 255}`)] });
  const events = Array.from({ length: 1200 }, (_, n) => diff(null, holder(`new-${n}`, n)));
  const parts = split([...events, diff(holder("old", 0), null)]);
  expect(parts.map((part) => part.length)).toEqual([500, 500, 201]);
  expect(parts[0].slice(0, 2).map(({ id }) => id)).toEqual(["new-0", "old"]);
});

test("a crowd on one address is cut too, and the address still changes hands in one batch", () => {
  const holder = (id, conflict) => record(id, { addresses: [address("10.0.0.1", { conflict })] });
  const crowd = Array.from({ length: 1200 }, (_, n) => diff(holder(`crowd-${n}`, true), null));
  const parts = split([diff(null, holder("new", false)), ...crowd, diff(holder("old", false), null)]);
  expect(parts.map((part) => part.length)).toEqual([500, 500, 202]);
  expect(parts[0].slice(0, 2).map(({ id }) => id)).toEqual(["new", "old"]);
});

test("a change of an address's sources neither gains nor releases it", () => {
  const before = record("a", { addresses: [address("10.0.0.1")] });
  const after = record("a", { addresses: [address("10.0.0.1", { sources: ["agent", "nomad"] })] });
  expect(diff(before, after)).toEqual({ type: "changed", id: "a", before, after, gained: [], released: [] });
});
