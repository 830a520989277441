import pino from "pino";
import { expect, test } from "vitest";
import { withChecks, withSighting } from "../../../src/evidence/sightings.ts";
import { pause } from "../../../src/loop/pause.ts";
import { ChecksIntake } from "../../../src/watcher/checks.ts";
import { Ledger } from "../../../src/watcher/ledger.ts";
import { declared, RULES, recordOf } from "../../evidence/steps.ts";
import { pass, runOnFakeClock } from "../../loop/clock.ts";
import { evidence } from "../../model/samples.ts";
import { refusal } from "./scripted.ts";

// A stand-in gives the sizes and the faults. test/e2e/health.test.ts reads the real Nomad's results.

const services = [declared({ provider: "nomad", checks: 1 })];
const registrations = [{ key: "main-db-6379", version: 1, service: { name: "db", provider: "nomad", tags: [] } }];
const checked = (id, nodeId = "n1") => ({ ...evidence({ id, nodeId }, { services }), registrations });

function following() {
  const ledger = new Ledger(RULES);
  const nomad = { asked: [], statuses: new Map() };
  async function one({ params: { id }, timeoutMs, signal }) {
    nomad.asked.push(id);
    const Status = nomad.statuses.get(id) ?? "success";
    await pause(Status === "hangs" ? timeoutMs : 2, signal);
    if (Status === "hangs") throw new Error("no answer in 2 s");
    if (typeof Status === "number") throw refusal(Status);
    return { c1: { Task: "main", Service: "db", Check: "alive", Status, Output: "secret" } };
  }
  const intake = new ChecksIntake({ one }, ledger, { log: pino({ enabled: false }), statusChanged() {} });
  runOnFakeClock((signal) => intake.source.run(signal));
  return {
    ...nomad,
    ledger,
    place: (id, nodeId?) => ledger.set(intake.justPlaced(checked(id, nodeId))),
    health: (id) => recordOf(ledger.get(id)).health,
    status: () => intake.source.monitor.status(),
  };
}

test("a few allocations are each asked once a second, and no longer once they have ended", async () => {
  const { ledger, asked } = following();
  for (const id of "abc") ledger.set(checked(id));
  await pass(10_000);
  expect(asked).toHaveLength(30);
  for (const id of "abc") ledger.delete(id);
  await pass(10_000);
  expect(asked).toHaveLength(30);
});

test("5,000 are asked at 100 a second, a failure shows within 50 s, and a new instance is ready within 2 s", async () => {
  const { ledger, asked, statuses, place, health, status } = following();
  for (let n = 0; n < 5_000; n++) ledger.set(checked(`a${n}`, `n${n % 100}`));
  expect([health("a4999"), status().state]).toEqual(["unobserved", "starting"]);
  await pass(110_000);
  expect(asked.length).toBeLessThanOrEqual(11_001);
  expect([health("a4999"), status().state]).toEqual(["passing", "ok"]);

  const justAsked = asked.at(-2);
  statuses.set(justAsked, "failure");
  await pass(50_100);
  expect(health(justAsked)).toBe("failing");

  statuses.set("new", "failure");
  place("new");
  expect(health("new")).toBe("pending");
  await pass(5_000);
  statuses.delete("new");
  await pass(2_000);
  expect(health("new")).toBe("passing");
});

test("a node that hangs is stale alone, its results stand, and the others are still read", async () => {
  const { ledger, statuses, health, status } = following();
  const cutOff = Array.from({ length: 50 }, (_, n) => `a${n}`);
  for (const id of cutOff) ledger.set(checked(id, "n2"));
  ledger.set(checked("well"));
  await pass(2_000);
  for (const id of cutOff) statuses.set(id, "hangs");
  await pass(5_000);
  statuses.set("well", "failure");
  await pass(1_500);
  expect([health("well"), health("a0"), status()]).toMatchObject([
    "failing",
    "passing",
    { state: "failing", nodes: ["n2"] },
  ]);
  statuses.clear();
  await pass(15_000);
  expect(status().state).toBe("ok");
});

test("a new allocation waits out Nomad's errors, but is unobserved where the route is refused", async () => {
  const { statuses, place, health, status } = following();
  statuses.set("erring", 500).set("refused", 403);
  for (const id of statuses.keys()) place(id);
  await pass(5_000);
  expect([health("erring"), health("refused"), status().state]).toEqual(["pending", "unobserved", "failing"]);
});

test("Nomad is asked only while no agent sees the checks", async () => {
  const { ledger, asked, statuses, health } = following();
  const results = [{ task: "main", service: "db", name: "alive", status: "passing" }];
  ledger.set(withChecks(withSighting(checked("a"), undefined, true), results));
  statuses.set("a", "failure");
  await pass(5_000);
  expect([asked, health("a")]).toEqual([[], "passing"]);
  ledger.set(withSighting(ledger.get("a"), undefined, false));
  await pass(100);
  expect(health("a")).toBe("failing");
});
