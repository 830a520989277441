import { expect, test } from "vitest";
import { microseconds, taskRun } from "../../src/model/task-run.ts";

const at = (seconds) => new Date(seconds * 1000).toISOString();
const event = (Type, seconds) => ({ Events: [{ Type, Time: seconds * 1e9 }] });

test.each([
  ["has not started", { State: "pending", StartedAt: "0001-01-01T00:00:00Z" }, "waiting", 0],
  ["runs", { State: "running", StartedAt: at(10) }, "running", 0],
  [
    "sits out its shutdown_delay",
    { State: "pending", StartedAt: at(10), ...event("Waiting for shutdown delay", 20) },
    "running",
    0,
  ],
  ["has exited", { State: "running", StartedAt: at(10), ...event("Terminated", 20) }, "waiting", 20e6],
  ["waits to restart", { State: "pending", StartedAt: at(10), LastRestart: at(20) }, "waiting", 20e6],
  ["has restarted", { State: "running", StartedAt: at(30), LastRestart: at(20) }, "running", 20e6],
  [
    "did not survive a reboot",
    { State: "pending", StartedAt: at(10), ...event("Failed Restoring Task", 20) },
    "waiting",
    20e6,
  ],
  ["is dead", { State: "dead", StartedAt: at(10), FinishedAt: at(20) }, "dead", 20e6],
])("a task that %s", (_, state, phase, endedUs) => {
  expect(taskRun(state)).toEqual({ phase, endedUs });
});

test.each([
  ["1970-01-01T00:00:01.123456789Z", 1_123_456],
  ["1970-01-01T00:00:01.1234Z", 1_123_400],
  ["1970-01-01T00:00:01.5Z", 1_500_000],
  ["1970-01-01T01:00:01+01:00", 1_000_000],
  ["soon", 0],
])("%s is %d microseconds", (time, us) => {
  expect(microseconds(time)).toBe(us);
});
