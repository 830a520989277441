import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { DenialLog } from "../../src/agent/enforce/denial-log.ts";
import { enforcementReportSchema } from "../../src/protocol/enforcement-report.ts";

beforeEach(() => void vi.useFakeTimers({ toFake: ["Date"] }));
afterEach(() => void vi.useRealTimers());
const later = (ms) => vi.setSystemTime(Date.now() + ms);

const NODE = { all: [], bridgeRanges: [] };
const at = (allocationId, ip) => ({ allocationId, path: "/none", interfaces: [{ addresses: [ip] }] });
const newLog = () => new DenialLog((id) => ({ namespace: "default", job: id, parentJob: null, group: "g", meta: {} }));
const counted = (fields) => ({
  ...{ counter: "c", direction: "ingress", mode: "enforce", protocol: "tcp", port: 80, senderNumber: 0 },
  ...{ source: "172.17.0.2", destination: "172.17.0.3", packets: 1, before: 0 },
  ...{ sinceMs: Date.now() - 1_000, lastMs: Date.now(), ...fields },
});

test("an address and a sender's number are given to who had them then, with the rules of then", () => {
  const log = newLog();
  log.look([at("guilty", "172.17.0.2")], [{ allocationId: "task", number: 7 }], NODE);
  log.enforcing(1);
  later(3_000);
  const [inbound, outbound] = [counted(), counted({ direction: "egress", senderNumber: 7 })];
  later(1_000);
  log.look([at("innocent", "172.17.0.2")], [], NODE);
  log.enforcing(2);
  later(60_000);
  log.add([inbound], "db");
  log.add([outbound], null);
  const { denials, batch } = log.next();
  expect(denials).toMatchObject([
    { subject: { allocation: "db" }, holders: { last: ["guilty"], all: ["guilty"] }, indexes: [1, 1] },
    { subject: { allocation: "task" }, peer: "172.17.0.3" },
  ]);
  expect(batch.allocations.map(({ job }) => job)).toEqual(["db", "guilty", "task"]);
});

test("while the service is away a batch is repeated, later readings add up, and a flood says what it has cost", () => {
  const log = newLog();
  log.add([counted()], "db");
  const first = log.next();
  // The set is emptied between the last two.
  for (const [before, packets] of [
    [1, 3],
    [3, 4],
    [0, 2],
  ])
    log.add([counted({ before, packets })], "db");
  log.add(
    Array.from({ length: 12_000 }, (_, port) => counted({ counter: `${port}`, port })),
    "web",
  );
  expect(log.next()).toEqual(first);
  const rest = [];
  for (log.delivered(); log.hasNews; log.delivered()) {
    rest.push(...enforcementReportSchema.shape.denials.parse(log.next().denials));
  }
  const of = (id) => rest.filter(({ subject }) => subject.allocation === id);
  expect(of("db").map(({ packets, before, cut }) => [packets - before, cut])).toEqual([[5, undefined]]);
  expect(of("web").map(({ cut }) => cut)).toEqual(Array(9_999).fill(true));
});

test("a client that keeps trying is soon reported less often, and a new denial takes its count along", () => {
  const log = newLog();
  const sent = Array.from({ length: 10 }, (_, n) => {
    log.add([counted({ before: n + 1, packets: n + 2 })], "db");
    const batch = log.next();
    log.delivered();
    return batch;
  });
  expect(sent.filter(Boolean)).toHaveLength(6);
  log.add([counted({ counter: "new" })], "db");
  expect(log.next().denials).toMatchObject([{ before: 7, packets: 11 }, { before: 0 }]);
});
