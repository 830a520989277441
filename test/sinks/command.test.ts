import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { commandSink } from "../../src/sinks/command.ts";
import { keep } from "../../src/sinks/keep.ts";
import { served } from "../api/served.ts";
import { until } from "../lab/until.ts";
import { record } from "../model/samples.ts";

/** Keeps a script running on a feed. The script's working directory has the file `runs`. */
async function hook(script, timeoutMs = 60_000) {
  const service = await served([record("a")]);
  const directory = mkdtempSync(join(tmpdir(), "hook-"));
  const said = [];
  const log = { info: (line) => said.push(line), warn: (line) => said.push(line) };
  const stop = new AbortController();
  const touch = (name) => writeFileSync(join(directory, name), "");
  touch("runs");
  const done = keep(commandSink(`cd ${directory}; ${script}`, timeoutMs), { address: service.url }, log, stop.signal);
  onTestFinished(async () => {
    stop.abort();
    await done;
    rmSync(directory, { recursive: true });
  });
  const runs = () => readFileSync(join(directory, "runs"), "utf8").split("\n").slice(0, -1).map(JSON.parse);
  const ids = () => runs().map(({ allocations }) => allocations.map(({ id }) => id).join(""));
  return { ...service, said, touch, runs, ids };
}

test("changes during a run wait for it, and become one run with the newest selection", async () => {
  const { publish, setHealth, said, touch, ids } = await hook(
    "cat /dev/stdin >> runs; until [ -e go ]; do sleep 0.02; done",
  );
  await until(() => ids().length === 1);
  for (const change of [record("c"), record("b"), "a"]) publish(change);
  // Once this is heard of, so are the changes before it.
  setHealth({ stale: true });
  await until(() => said.length > 0);
  expect(ids()).toEqual(["a"]);
  touch("go");
  await until(() => ids().length > 1);
  expect(ids()).toEqual(["a", "bc"]);
});

test("an outage runs nothing, but input that was stale is given again once it is not", async () => {
  const { publish, setHealth, said, runs, ids } = await hook("cat >> runs");
  await until(() => runs().length === 1);
  setHealth({ stale: true });
  await until(() => said.length > 0);
  publish(record("b"));
  await until(() => runs().length > 1);
  setHealth({ stale: false });
  await until(() => runs().length > 2);
  expect(ids()).toEqual(["a", "ab", "ab"]);
  expect(runs().map(({ stale }) => stale)).toEqual([false, true, false]);
});

test.each([
  ["fails", "exit 7", 60_000, "exited with status 7"],
  ["hangs", "sleep 600", 300, "was killed"],
])("a command that %s is run again, with no further change", async (_, trouble, timeoutMs, message) => {
  const { said, touch, ids } = await hook(`[ -e go ] || ${trouble}; cat >> runs`, timeoutMs);
  await until(() => said.length > 0);
  expect(said[0]).toContain(message);
  touch("go");
  expect(await until(() => ids()[0])).toBe("a");
});
