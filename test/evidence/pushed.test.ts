import { pino } from "pino";
import { expect, onTestFinished, test, vi } from "vitest";
import { MemoryReports } from "../../src/feed/reports.ts";
import { OBSERVED } from "../../src/protocol/agent-report.ts";
import { AgentIntake } from "../../src/watcher/agents.ts";
import { Ledger } from "../../src/watcher/ledger.ts";
import { evidence, NODE } from "../model/samples.ts";
import { driver, ipsOf, RULES, sighted } from "./steps.ts";

const task = { name: "main", startedAt: "2026-01-01T00:00:00Z", interfaces: null, ...driver("10.0.0.5") };
const SEEN = { index: 1, probes: [], allocations: [{ id: "a", interfaces: null, tasks: [task] }] };

/** A writer that holds this evidence, with no `--agent-url`. */
function start(known = evidence(), reports = new MemoryReports()) {
  vi.useFakeTimers();
  const ledger = new Ledger(RULES);
  ledger.set(known);
  const intake = new AgentIntake(reports, ledger, { log: pino({ enabled: false }), statusChanged() {} });
  const stop = new AbortController();
  const running = intake.source.run(stop.signal);
  onTestFinished(async () => {
    stop.abort();
    await running;
    vi.useRealTimers();
  });
  const setNode = (down = false) => intake.setNodes([{ node: NODE, down, version: 1 }]);
  const seen = () => [ipsOf(ledger.get("a")), intake.source.monitor.status().state];
  return { intake, ledger, reports, setNode, seen, setSilent: (silent) => intake.setSilent(NODE.id, silent) };
}

test("a node that never reports is not waited for", async () => {
  const { setNode, seen } = start();
  setNode();
  await vi.advanceTimersByTimeAsync(600_000);
  expect(seen()).toEqual([[], "ok"]);
});

test("what an agent sent counts once its node is known, stands while it is silent, and goes when it signs off", async () => {
  const { reports, setNode, seen, setSilent } = start();
  await reports.put(OBSERVED, NODE.id, SEEN);
  setNode();
  expect(seen()).toEqual([["10.0.0.5"], "ok"]);
  setSilent(true);
  expect(seen()).toEqual([["10.0.0.5"], "failing"]);
  setSilent(false);
  expect(seen()).toEqual([["10.0.0.5"], "ok"]);
  await reports.put(OBSERVED, NODE.id, { probes: 7 });
  expect(seen()).toEqual([["10.0.0.5"], "failing"]);
  await reports.put(OBSERVED, NODE.id, null);
  expect(seen()).toEqual([[], "ok"]);
});

test("what the last writer heard is stale once the agent is silent, unless its node is down", () => {
  const { setNode, seen, setSilent } = start(sighted(evidence(), null, driver("10.0.0.5")));
  setNode();
  setSilent(true);
  expect(seen()).toEqual([["10.0.0.5"], "failing"]);
  setNode(true);
  expect(seen()).toEqual([["10.0.0.5"], "ok"]);
});

test("while the publisher is far behind a report waits, and the node's latest is filed once it has caught up", async () => {
  const { ledger, reports, setNode, seen } = start();
  setNode();
  ledger.take();
  for (let n = 0; n < 1_000; n++) ledger.touch(`other-${n}`);
  await reports.put(OBSERVED, NODE.id, { probes: 7 });
  await reports.put(OBSERVED, NODE.id, SEEN);
  ledger.take(() => true);
  await vi.advanceTimersByTimeAsync(100);
  expect(seen()).toEqual([[], "ok"]);
  ledger.take();
  await vi.waitFor(() => expect(seen()).toEqual([["10.0.0.5"], "ok"]));
});

test("a report that is sent again is filed again only if Nomad has spoken of its node meanwhile", async () => {
  const { intake, ledger, reports, setNode, seen } = start();
  setNode();
  await reports.put(OBSERVED, NODE.id, SEEN);
  ledger.set(evidence());
  await reports.put(OBSERVED, NODE.id, SEEN);
  expect(seen()).toEqual([[], "ok"]);
  intake.placed(evidence().placement);
  await reports.put(OBSERVED, NODE.id, SEEN);
  expect(seen()).toEqual([["10.0.0.5"], "ok"]);
});
