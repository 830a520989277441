import { expect, test } from "vitest";
import { CHECKERS, judge } from "./checkers.ts";

const IPS = { old: "10.0.0.1", new: "10.0.0.2", other: "10.0.0.3" };

const address = (ip) => ({ ip, conflict: false });
const record = (id, ip = IPS[id]) => ({
  id,
  job: id,
  namespace: id === "other" ? "default" : "blue",
  state: "running",
  node: { address: "192.0.2.1" },
  addresses: [address(ip)],
  services: [],
});
const fact = (id) => ({
  id,
  namespace: record(id).namespace,
  state: "running",
  nodeAddress: "192.0.2.1",
  ips: [IPS[id]],
  services: [],
  version: 1,
  run: "first",
});
const event = (type, before, after) => ({
  type,
  id: (before ?? after).id,
  before,
  after,
  gained: type === "added" ? after.addresses : [],
  released: type === "removed" ? before.addresses : [],
});
const added = (id, ip?) => event("added", null, record(id, ip));
const removed = (id, ip?) => event("removed", record(id, ip), null);

const snapshot = (phase, index, ...ids) => ({ kind: "snapshot", phase, index, records: ids.map((id) => record(id)) });
const batch = (prevIndex, index, ...events) => ({
  kind: "batch",
  phase: 1,
  index,
  message: { prevIndex, index, events },
});
const progress = (index, stale = false) => ({ kind: "progress", phase: 1, index, stale });
const packet = (expected, result, from = "old", atRest = false) => ({
  phase: 1,
  name: `from ${from}`,
  ends: [from, "other"],
  atRest,
  expected,
  result,
});

/** `old` and `other` run throughout a fault, during which `new` starts. */
function sound() {
  const poller = [snapshot(0, 10, "old", "other"), progress(10, true), batch(10, 20, added("new"))];
  const selector = [snapshot(0, 10, "old"), batch(10, 20, added("new"))];
  const replica = [snapshot(0, 10, "old", "other"), snapshot(1, 20, "old", "other", "new")];
  const subscriber = [snapshot(0, 10, "old", "other"), batch(10, 20, added("new"))];
  const history = {
    phases: [
      { name: "start", facts: ["old", "other"].map(fact) },
      { name: "fault", stale: true, facts: ["old", "other", "new"].map(fact) },
    ],
    recordings: Object.entries({ poller, selector, replica, subscriber }).map(([name, observations]) => ({
      name,
      selective: name === "selector",
      observations,
    })),
    packets: [packet("pass", "pass"), packet("drop", "drop"), packet("pass", "drop", "new")],
    given: Object.fromEntries(Object.entries(IPS).map(([id, ip]) => [id, [ip]])),
    secrets: ["hunter2"],
    outputs: { log: "watching Nomad" },
  };
  return { history, poller, selector, replica, fault: history.phases[1] };
}

const away = (id) => [batch(20, 30, removed(id)), batch(30, 40, added(id))];

/** For each checker, what it must say, and a way to break the history that makes it say so. */
const BREAKS = {
  complete: {
    "poller.*missing: late is running": ({ fault }) => fault.facts.push(fact("late")),
    "selector.*missing: new 10.0.0.9": ({ fault }) => fault.facts[2].ips.push("10.0.0.9"),
    "missing: new consul www": ({ fault }) => fault.facts[2].services.push("consul www"),
  },
  truthful: {
    "extra: new 10.0.0.2": ({ fault }) => fault.facts.pop(),
    "never had 192.0.2.1": ({ poller }) =>
      poller.push(batch(20, 30, added("brief", "192.0.2.1")), batch(30, 40, removed("brief", "192.0.2.1"))),
    "new came back from the dead": ({ poller }) => poller.push(...away("new")),
  },
  ordered: {
    "the snapshot there differs": ({ poller }) => poller[2].message.events.push(removed("other")),
    "did not rise": ({ poller }) => poller.push(batch(20, 15, removed("new"))),
    "no such past": ({ poller }) => poller.push(batch(20, 30, added("new"))),
    "two events": ({ poller }) => poller[2].message.events.push(added("new")),
    "do not add up": ({ poller }) => Object.assign(poller[2].message.events[0], { gained: [] }),
    "granted twice": ({ poller }) => poller.push(batch(20, 30, added("twin", IPS.old))),
  },
  resumableOrLoud: {
    "does not follow 20": ({ poller }) => poller.push(batch(25, 30, removed("new"))),
    "selector.*moved past a change": ({ selector }) => selector.splice(1, 1, progress(20)),
  },
  errorIsNeverEmptiness: {
    "old lost 10.0.0.1": ({ poller }) => poller.push(...away("old")),
    "replica.*other lost": ({ replica }) => replica.splice(1, 0, snapshot(1, 15)),
    "never stale": ({ poller }) => poller.splice(1, 1),
  },
  quiet: {
    "an empty batch": ({ poller }) => poller.push(batch(20, 30)),
    "changes nothing": ({ poller }) => poller.push(batch(20, 30, event("changed", record("new"), record("new")))),
    "nothing happened to old": ({ poller }) => poller.push(...away("old")),
    "nothing happened to other": ({ poller, fault }) => {
      fault.reregistered = ["old"];
      poller.push(...away("other"));
    },
    "a reset during": ({ poller }) => poller.push({ kind: "reset", phase: 1, index: 30 }),
  },
  oneHistory: {
    "other records there": ({ poller }) => poller.push(snapshot(1, 20, "old", "other")),
    "another batch also follows 20": ({ poller, replica }) => {
      poller.push({ ...batch(20, 25), forPolicy: true }, batch(25, 30, removed("new")));
      replica.push(batch(20, 31, removed("new")));
    },
    "another batch also follows 10": ({ replica }) => replica.splice(1, 0, batch(10, 21, added("new"))),
  },
  enforced: {
    "from new, during.*should drop, got pass": ({ history }) => history.packets.push(packet("drop", "pass", "new")),
    "should drop, got ECONNREFUSED": ({ history }) => history.packets.push(packet("drop", "ECONNREFUSED")),
    "from old, during.*should pass": ({ history }) => history.packets.push(packet("pass", "drop")),
    "from new, after.*should pass": ({ history }) => history.packets.push(packet("pass", "drop", "new", true)),
  },
  discreet: {
    "log holds a secret": ({ history }) => Object.assign(history.outputs, { log: "token=hunter2" }),
    "replica holds a secret": ({ replica }) => Object.assign(replica[1].records[0], { env: "hunter2" }),
  },
};

test("a sound history passes every checker", () => {
  expect(judge(sound().history)).toEqual({});
});

test("an allocation that registers again may get events", () => {
  const { history, poller, fault } = sound();
  fault.reregistered = ["old"];
  poller.push(...away("old"));
  expect(judge(history).quiet).toBeUndefined();
});

test("a checker that has nothing to compare fails", () => {
  const empty = { phases: [], recordings: [], packets: [], given: {}, secrets: [], outputs: {} };
  expect(judge(empty)).toEqual(
    Object.fromEntries(Object.keys(CHECKERS).map((name) => [name, ["it compared nothing"]])),
  );
});

for (const name of Object.keys(CHECKERS)) {
  test.each(Object.entries(BREAKS[name]))(`${name} finds: %s`, (violation, spoil) => {
    const parts = sound();
    spoil(parts);
    expect(judge(parts.history)[name]).toContainEqual(expect.stringMatching(violation));
  });
}
