import { mkdirSync, readdirSync, readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterEach, expect, test, vi } from "vitest";
import { defaultDataDir } from "../../src/cli/serve/data-dir.ts";
import { LineReader } from "../../src/history/disk/lines.ts";
import { until } from "../lab/until.ts";
import { NOMAD_OK, replica, temporaryDirectory } from "./rig.ts";

// test/e2e/history.test.ts has a real `kill -9`, and a disk that is really full or read-only.

const IP = "10.0.0.7";
const holders = ({ holdings }) => holdings.map(({ allocation }) => allocation.id);
const at = (timeMs) => ({ fromMs: timeMs, toMs: timeMs, ips: [IP] });
const fileIn = (dataDir) => join(dataDir, "history.jsonl");

async function readHistoryFile(path) {
  const reader = new LineReader();
  for (const line of readFileSync(path, "utf8").split("\n").slice(0, -1)) reader.take(line);
  return reader.contents();
}

async function started(dataDir, cluster, history?) {
  const writer = replica({ dataDir, history });
  const sources = await writer.write(cluster);
  await until(async () => (await writer.history()).gaps.every(({ to }) => to !== null));
  const end = async () => {
    await writer.stop();
    await writer.store.close();
  };
  return { ...writer, sources, end };
}

/** `a`, `b` and `c` have held the address in turn. */
async function handedOver(dataDir) {
  const writer = await started(dataDir, { lasting: ["10.0.0.1"] });
  const times = [];
  for (const change of [{ a: [IP] }, { a: null, b: [IP] }, { b: null, c: [IP] }]) {
    times.push(await writer.sources.set(change));
    await until(() => Date.now() > times.at(-1) + 2);
  }
  await writer.end();
  return times;
}

test("a restart keeps holdings and gaps, goes on with those that last, and calls the time in between a gap", async () => {
  const dataDir = temporaryDirectory();
  const first = await started(dataDir, { lasting: ["10.0.0.1"], "a\u2028": [IP] });
  first.sources.report({ all: [NOMAD_OK, { name: "agents", state: "failing", nodes: ["n1"] }] });
  const began = await first.sources.set({ "a\u2028": null, b: [IP] });
  const before = await first.history();
  await until(() => Date.now() > began + 2);
  await first.end();
  const away = Date.now();
  await until(() => Date.now() > away + 2);

  const second = await started(dataDir, { lasting: ["10.0.0.1"], c: [IP] });
  const { holdings, since } = await second.history();
  expect([holdings.slice(0, 2), since]).toEqual([before.holdings.slice(0, 2), before.since]);
  expect(holdings.slice(2)).toMatchObject([{ to: expect.any(String) }, { allocation: { id: "c" }, to: null }]);
  expect((await second.history(at(began))).gaps).toMatchObject([{ reason: "partial", nodes: [{ name: "worker-1" }] }]);
  expect((await second.history(at(away))).gaps).toMatchObject([{ reason: "stale" }]);
  expect(statSync(fileIn(dataDir)).mode & 0o777).toBe(0o600);
});

test("a file that is cut in or after any line tells the truth up to its last state", async () => {
  const dataDir = temporaryDirectory();
  const times = await handedOver(dataDir);
  const whole = readFileSync(fileIn(dataDir));
  let known = 0;
  const ends = [...whole.toString("latin1").matchAll(/\n/g)].map(({ index }) => index);
  for (const length of [0, ...ends.flatMap((end) => [end - 5, end, end + 1])]) {
    writeFileSync(fileIn(dataDir), whole.subarray(0, length));
    const contents = await readHistoryFile(fileIn(dataDir));
    const watched = times.filter((timeMs) => timeMs <= contents?.state.progress.notedAtMs);
    const heldAt = (timeMs) =>
      contents.entries.filter(({ ip, fromMs, toMs }) => ip === IP && fromMs <= timeMs && timeMs < (toMs ?? Infinity));
    expect(watched.map((timeMs) => heldAt(timeMs).map(({ allocation }) => allocation.id))).toEqual(
      [["a"], ["b"], ["c"]].slice(0, watched.length),
    );
    known = watched.length;
  }
  expect(known).toBe(3);
});

test("a torn last write loses nothing before it, and the file is whole afterwards", async () => {
  const dataDir = temporaryDirectory();
  const times = await handedOver(dataDir);
  writeFileSync(fileIn(dataDir), '{"ip":"10.0.0.7","sco\0\0\0', { flag: "a" });
  await (await started(dataDir, {})).end();
  const third = await started(dataDir, {});
  expect(await third.history(at(times[1]))).toMatchObject({ holdings: [{ allocation: { id: "b" } }], gaps: [] });
});

test("a damaged line in the middle puts what follows it in doubt, and loses nothing else", async () => {
  const dataDir = temporaryDirectory();
  const times = await handedOver(dataDir);
  const text = readFileSync(fileIn(dataDir), "utf8");
  writeFileSync(fileIn(dataDir), text.replaceAll(/^.*"id":"b".*$/gm, "\0\0\0"));
  const next = await started(dataDir, {});
  expect(holders(await next.history({ ips: [IP] }))).toEqual(["a", "c"]);
  expect((await next.history(at(times[1]))).gaps).toMatchObject([{ reason: "stale" }]);
});

test("the file stays within the cap, and what was forgotten does not come back", async () => {
  const dataDir = temporaryDirectory();
  const writer = await started(dataDir, {}, { holdings: 100 });
  const wave = (n, ips) =>
    Object.fromEntries(Array.from({ length: 50 }, (_, i) => [`w${n}-${i}`, ips && [`10.1.${n}.${i}`]]));
  let largest = 0;
  for (let n = 0; n < 40; n++) {
    await writer.sources.set({ ...wave(n - 1, null), ...wave(n, true) });
    largest = Math.max(largest, statSync(fileIn(dataDir), { throwIfNoEntry: false })?.size ?? 0);
  }
  const { since } = await writer.history();
  await writer.end();
  // 150 holdings take 45 kB, and all 2,000 would take 1.2 MB as they begin and end.
  expect(largest).toBeLessThan(1.5 * 50_000 + 65_536);
  const page = await (await started(dataDir, wave(39, true), { holdings: 1_000 })).history();
  expect(page.since).toBe(since);
  expect(new Set(holders(page).map((id) => id.split("-")[0]))).not.toContain("w35");
});

test.each([
  ["a short path", ""],
  ["a path too long for a socket", "deep/".repeat(30)],
])("a second process on %s leaves the file alone, says so, and takes over", async (_, below) => {
  const dataDir = join(temporaryDirectory(), below);
  const first = await started(dataDir, { a: [IP] });
  await until(async () => (await readHistoryFile(fileIn(dataDir)))?.entries.some(({ ip }) => ip === IP));
  const second = await started(dataDir, { b: [IP] });
  await until(() => second.store.historyProblem?.includes("another process is using it"));
  expect(second.logs.join()).toContain("this time will be a gap");
  expect(holders(await second.history())).toEqual(["a", "b"]);
  expect([first.store.historyProblem, readFileSync(fileIn(dataDir), "utf8").includes('"b"')]).toEqual([null, false]);

  await first.end();
  await until(() => second.store.historyProblem === null);
  await second.end();
  expect(readdirSync(dataDir)).toEqual(["history.jsonl"]);
  expect(holders(await (await started(dataDir, {})).history())).toEqual(["a", "b"]);
});

test("a directory that is deleted is made again", async () => {
  const dataDir = temporaryDirectory();
  const writer = await started(dataDir, { a: [IP] });
  const saved = async () => (await readHistoryFile(fileIn(dataDir)))?.entries.some(({ ip }) => ip === IP);
  await until(saved);
  rmSync(dataDir, { recursive: true });
  await until(saved);
  await writer.end();
});

test("a file of a later format, or one that cannot be read, is left as it is", async () => {
  const [later, unreadable] = [temporaryDirectory(), temporaryDirectory()];
  writeFileSync(fileIn(later), '{"format":2}\n');
  mkdirSync(fileIn(unreadable));
  for (const [dataDir, cause] of [
    [later, "a later release"],
    [unreadable, "EISDIR"],
  ]) {
    const writer = await started(dataDir, { a: [IP] });
    expect(writer.store.historyProblem).toContain(cause);
    const { holdings, gaps } = await writer.history();
    expect([holdings, gaps[0]]).toMatchObject([[{ ip: IP }], { reason: "unrecorded" }]);
    await writer.end();
  }
  expect(readFileSync(fileIn(later), "utf8")).toBe('{"format":2}\n');
});

afterEach(() => vi.unstubAllEnvs());

test.each([
  [{ NOMAD_ALLOC_DIR: "/alloc", STATE_DIRECTORY: "/var/lib/nomad" }, "/alloc/data/allocwatch"],
  [{ STATE_DIRECTORY: "/var/lib/allocwatch:/var/lib/other", XDG_STATE_HOME: "/x" }, "/var/lib/allocwatch"],
  [{ XDG_STATE_HOME: "/x" }, "/x/allocwatch/nomad.example_4646"],
  [{ HOME: "/home/ann" }, "/home/ann/.local/state/allocwatch/nomad.example_4646"],
])("with %j the directory is %s", (variables, directory) => {
  const unset = { NOMAD_ALLOC_DIR: "", STATE_DIRECTORY: "", XDG_STATE_HOME: "" };
  for (const [name, value] of Object.entries({ ...unset, ...variables })) vi.stubEnv(name, value);
  expect(defaultDataDir("https://nomad.example:4646")).toBe(directory);
});
