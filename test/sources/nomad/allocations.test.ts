import { describe, expect, test } from "vitest";
import { gate, pass } from "../../loop/clock.ts";
import { follow, idOf, refusal, ScriptedNomad } from "./scripted.ts";

const at = (Address) => ({ NetworkStatus: { Address } });
const reads = (nomad) => nomad.asked.splice(0);

/** The source has read these allocations, and nothing has been told or asked since. */
async function following(...names) {
  const nomad = new ScriptedNomad();
  nomad.commit(names);
  const followed = await follow(nomad);
  expect([followed.told.splice(0).length, followed.status()]).toEqual([names.length, "ok"]);
  nomad.asked.length = 0;
  return { nomad, ...followed };
}

/** Answers `path` with what `change` makes of the truth. */
function spoil(nomad, path, change) {
  nomad.answer = (asked, truth) => (asked === path ? change(truth) : truth);
  return () => {
    nomad.answer = (_, truth) => truth;
  };
}

const refuse = (status) => () => Promise.reject(refusal(status));

/** Keeps back the answers to `path`, as they were when asked, until the returned function is called. */
function delay(nomad, path) {
  const { opened, open } = gate();
  spoil(nomad, path, (truth) => opened.then(() => truth));
  return open;
}

describe("the start", () => {
  test("reads a node at once when most of it is wanted, and singly when most is dead", async () => {
    const nomad = new ScriptedNomad();
    nomad.commit(["a", "b", "c", "d"]);
    nomad.commit(["e1", "e2", "e3", "e4"], { NodeID: "old" });
    nomad.commit(["f1", "f2", "f3"], { NodeID: "old", ClientStatus: "lost" });
    const { told } = await follow(nomad);
    expect(told).toHaveLength(8);
    const singles = ["e1", "e2", "e3", "e4"].map((name) => `/v1/allocation/${name}`);
    expect(reads(nomad)).toEqual(["/v1/allocations", "/v1/node/node/allocations", ...singles]);
  });

  test("is neither listed nor fresh until each allocation has been tried", async () => {
    const nomad = new ScriptedNomad();
    nomad.commit(["a", "b"]);
    const release = delay(nomad, "/v1/allocation/b");
    const { source, status } = await follow(nomad);
    expect([source.listed, status()]).toEqual([false, "stale"]);
    release();
    await pass(100);
    expect([source.listed, status()]).toEqual([true, "ok"]);
  });

  test("reads only what the last writer did not have, or read with other settings", async () => {
    const { placements } = await following("a", "b", "c");
    const [a, b, c] = placements.values();
    const later = new ScriptedNomad();
    later.commit(["a", "b", "c"]);
    later.commit("b", at("10.0.0.2"));
    const { told } = await follow(later, [a, b, { ...c, spec: { ...c.spec, reader: undefined } }]);
    expect(told).toEqual(["b running v0 10.0.0.2", "c running v0"]);
    expect(reads(later)).toEqual(["/v1/allocations", "/v1/allocation/b", "/v1/allocation/c"]);
  });
});

describe("a reconcile", () => {
  /** One allocation has ended and one has begun, and the stream has told of neither. */
  async function missed(answer) {
    const { nomad, told, status } = await following("a", "b");
    nomad.answer = (path, truth) => (path === "/v1/allocations" ? answer(truth) : truth);
    nomad.commit("a", { ClientStatus: "complete" });
    nomad.commit("c");
    await pass(2_000);
    expect([told, status()]).toEqual([["a ended", "c running v0"], "ok"]);
  }

  test("leaves out the dead", async () => {
    const listed = new Set();
    await missed((truth) => {
      for (const { ID } of truth.body) listed.add(ID);
      return truth;
    });
    expect([...listed]).toEqual([idOf("b"), idOf("c")]);
  });
});

test("behind a proxy that cuts connections after 30 idle seconds, it is never stale", async () => {
  const nomad = new ScriptedNomad();
  nomad.idleMs = 30_000;
  nomad.commit("a");
  const { status } = await follow(nomad);
  for (let ms = 0; ms < 130_000; ms += 50) {
    expect(status()).toBe("ok");
    await pass(50);
  }
});

describe("one allocation's failure", () => {
  test.each([
    ["a 500", refuse(500)],
    ["a proxy's 404", refuse(404)],
    ["a malformed answer", (truth) => ({ ...truth, body: { ...truth.body, NetworkStatus: 7 } })],
  ])("is its own, and is retried alone: %s", async (_, change) => {
    const nomad = new ScriptedNomad();
    nomad.commit(["a", "b"]);
    const mend = spoil(nomad, "/v1/allocation/a", change);
    const { source, told, status } = await follow(nomad);
    await pass(60_000);
    expect([source.listed, told, status()]).toEqual([true, ["b running v0"], ["a"]]);
    expect(reads(nomad).filter((path) => path === "/v1/allocations" || path.endsWith("/b"))).toHaveLength(2);
    mend();
    await pass(3_000);
    expect([told.at(-1), status()]).toEqual(["a running v0", "ok"]);
  });

  test("a proxy's 404 ends nothing that we hold", async () => {
    const { nomad, told, status } = await following("a");
    spoil(nomad, "/v1/allocation/a", refuse(404));
    nomad.commit("a", { EvalID: "second", JobVersion: 1 })();
    await pass(10_000);
    expect([told, status()]).toEqual([[], ["a"]]);
  });

  test("is over when the allocation ends", async () => {
    const { nomad, told, status } = await following();
    spoil(nomad, "/v1/allocation/a", refuse(500));
    nomad.commit("a")();
    await pass(1_000);
    expect(status()).toEqual(["a"]);
    nomad.commit("a", { ClientStatus: "complete" })();
    await pass(1);
    nomad.asked.length = 0;
    await pass(10_000);
    expect([told, status(), reads(nomad)]).toEqual([[], "ok", []]);
  });

  test("a node that cannot be read at once is read singly", async () => {
    const nomad = new ScriptedNomad();
    nomad.commit(["a", "b", "c", "d"]);
    spoil(nomad, "/v1/node/node/allocations", refuse(500));
    const { told, status } = await follow(nomad);
    expect([told.length, status()]).toEqual([4, "ok"]);
  });

  test("an odd row of the list has its allocation read", async () => {
    const { nomad, told, status } = await following("a", "b");
    spoil(nomad, "/v1/allocations", ({ index, body: [, b] }) => ({
      index,
      body: [{ ID: idOf("a"), ModifyIndex: "?" }, b],
    }));
    nomad.commit("a", at("10.0.0.1"));
    await pass(1_000);
    expect([told, status()]).toEqual([["a running v0 10.0.0.1"], "ok"]);
  });

  test("an event that cannot be read is made up for by a list, and the others of its frame count", async () => {
    const { nomad, told } = await following("a", "b");
    nomad.commit(["a", "b"], at("10.0.0.1"));
    const payloads = [{ ID: 7 }, nomad.allocations.get("b")];
    nomad.stream({
      Index: nomad.index,
      Events: payloads.map((Allocation) => ({ Topic: "Allocation", Payload: { Allocation } })),
    });
    await pass(100);
    expect(told).toEqual(["b running v0 10.0.0.1", "a running v0 10.0.0.1"]);
  });
});

describe("the version of an allocation's job", () => {
  test("is known for a change that its node reports, so nothing is read", async () => {
    const { nomad, told } = await following("a");
    nomad.commit("a", at("10.0.0.1"))();
    await pass(10_000);
    expect([told, reads(nomad)]).toEqual([["a running v0 10.0.0.1"], []]);
  });

  test("is read once for a plan, and again for one that the plan placed on an older version", async () => {
    const { nomad, told } = await following();
    const frames = [nomad.commit(["a", "b", "c"], { JobVersion: 2 }), nomad.commit("d", { JobVersion: 1 })];
    for (const stream of frames) stream();
    await pass(10_000);
    expect(told).toEqual(["a running v2", "b running v2", "c running v2", "d running v1"]);
    expect(reads(nomad)).toEqual(["/v1/allocation/a", "/v1/evaluation/first/allocations", "/v1/allocation/d"]);
  });

  test("is corrected by a list when it changes under the same evaluation", async () => {
    const { nomad, told } = await following("a");
    nomad.commit("a", { JobVersion: 1 })();
    await pass(301_000);
    expect(told).toEqual(["a running v0", "a running v1"]);
  });
});

describe("a read that is overtaken", () => {
  async function reading() {
    const followed = await following();
    const release = delay(followed.nomad, "/v1/allocation/a");
    followed.nomad.commit("a")();
    await pass(10);
    return { ...followed, release };
  }

  test("by a newer event gives that event its job", async () => {
    const { nomad, told, release } = await reading();
    nomad.commit("a", at("10.0.0.1"))();
    await pass(10);
    release();
    await pass(10_000);
    expect([told, reads(nomad)]).toEqual([["a running v0 10.0.0.1"], ["/v1/allocation/a"]]);
  });

  test("by an update in place is followed by another", async () => {
    const { nomad, told, release, status } = await reading();
    nomad.commit("a", { EvalID: "second", JobVersion: 1 })();
    await pass(10);
    release();
    await pass(10_000);
    expect([told.at(-1), status()]).toEqual(["a running v1", "ok"]);
  });

  test.each([
    ["the allocation's end", (nomad) => nomad.commit("a", { ClientStatus: "complete" })()],
    ["a purge", (nomad) => nomad.purge()()],
    ["a list that lacks it", (nomad) => nomad.purge()],
  ])("by %s revives nothing", async (_, end) => {
    const { nomad, told, release, status } = await reading();
    end(nomad);
    await pass(1_000);
    release();
    await pass(10_000);
    expect([told, status()]).toEqual([[], "ok"]);
  });
});

describe("news out of order", () => {
  test("a replayed event changes nothing, before or after the next list", async () => {
    const { nomad, told } = await following("a", "b");
    const replay = nomad.commit(["a", "b"], at("10.0.0.1"));
    replay();
    nomad.commit("a", at("10.0.0.2"))();
    nomad.commit("b", { ClientStatus: "complete" })();
    for (const ms of [10, 301_000, 10]) {
      await pass(ms);
      replay();
    }
    expect(told.slice(2)).toEqual(["a running v0 10.0.0.2", "b ended"]);
  });

  test("a replayed plan does not bring back one of its allocations that has ended since", async () => {
    const { nomad, told } = await following();
    const replay = nomad.commit(["a", "b"]);
    nomad.commit("b", { ClientStatus: "complete" });
    replay();
    await pass(10_000);
    expect(told).toEqual(["a running v0"]);
  });

  test("a list that is older than the stream neither ends a newcomer nor brings back the dead", async () => {
    const { nomad, told } = await following("a", "b");
    const release = delay(nomad, "/v1/allocations");
    nomad.commit("b");
    await pass(1_000);
    nomad.commit("a", { ClientStatus: "complete" })();
    nomad.commit("c")();
    await pass(10);
    release();
    await pass(10_000);
    expect(told).toEqual(["a ended", "c running v0", "b running v0"]);
  });

  test("a leader that lags the stream makes the allocation stale until it has caught up", async () => {
    const { nomad, told, status } = await following("a");
    const old = { index: nomad.index, body: { ...nomad.allocations.get("a") } };
    const mend = spoil(nomad, "/v1/allocation/a", () => old);
    nomad.commit("a", { EvalID: "second", JobVersion: 1 })();
    await pass(1_000);
    expect([told, status()]).toEqual([[], ["a"]]);
    mend();
    await pass(3_000);
    expect([told, status()]).toEqual([["a running v1"], "ok"]);
  });

  test("a restore brings the records back to the restored state", async () => {
    const { nomad, told } = await following("a");
    const saved = { index: nomad.index, allocations: structuredClone(nomad.allocations) };
    nomad.commit(["a", "b"], at("10.0.0.1"))();
    await pass(1_000);
    told.length = 0;
    Object.assign(nomad, saved);
    await pass(30_000);
    expect(told).toEqual(["b ended", "a running v0"]);
  });

  test("an allocation that is purged before it is read is never stale", async () => {
    const { nomad, told, status } = await following();
    const placed = nomad.commit("a");
    nomad.purge();
    placed();
    await pass(1);
    expect([told, status()]).toEqual([[], "ok"]);
  });
});

describe("an allocation that has failed, with a task that runs on", () => {
  const failed = (State) => ({ ClientStatus: "failed", TaskStates: { main: { State: "dead" }, cleanup: { State } } });

  test.each([
    ["the stream", (stream) => stream()],
    ["a list", () => {}],
  ])("is stopping until that task ends, as %s tells", async (_, tell) => {
    const { nomad, told } = await following("a");
    for (const state of ["running", "dead"]) {
      tell(nomad.commit("a", failed(state)));
      await pass(601_000);
    }
    expect(told).toEqual(["a stopping v0", "a ended"]);
  });

  test("stands, as stale, behind a proxy that answers 400 to a filter", async () => {
    const { nomad, told, status } = await following("a");
    const request = nomad.request.bind(nomad);
    nomad.request = (call, read) => (call.query.filter ? Promise.reject(refusal(400)) : request(call, read));
    nomad.commit("a", failed("running"));
    await pass(601_000);
    expect([told, status()]).toEqual([[], "stale"]);
  });

  test("is found at the start, unless its node is down", async () => {
    const nomad = new ScriptedNomad();
    nomad.nodes.push({ ID: "gone", Status: "down" });
    nomad.commit("a", failed("running"));
    nomad.commit("b", { ...failed("running"), NodeID: "gone" });
    nomad.commit("c", failed("dead"));
    expect((await follow(nomad)).told).toEqual(["a stopping v0"]);
  });

  test("ends with its node, and the scheduler's later changes do not revive it", async () => {
    const { nomad, told } = await following("a");
    nomad.commit("a", failed("running"))();
    await pass(1_000);
    nomad.setNodes([{ ID: "node", Status: "down" }]);
    nomad.stream({ Index: nomad.index });
    await pass(1_000);
    nomad.commit("a", { DesiredStatus: "stop" })();
    await pass(1_000);
    expect(told).toEqual(["a stopping v0", "a ended"]);
  });
});
