// Undoes a lab when its standard input closes, which happens however the lab's owner ends, SIGKILL included.
// As root it also holds the namespace of the lab's switch, so the network outlives everything that uses it.
// Arguments: the lab's directory. Input lines: `started PID`, `ended PID`, `cgroup PATH`.
import { execFileSync } from "node:child_process";
import { readdirSync, rmdirSync, rmSync } from "node:fs";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";

const directory = process.argv[2];
const doomed = new Set();
const cgroups = [];

function survivors() {
  const table = execFileSync("ps", ["-axww", "-o", "pid=,ppid=,pgid=,stat=,args="], { maxBuffer: Infinity });
  const rows = String(table)
    .trim()
    .split("\n")
    .map((row) => row.trim().split(/\s+/));
  for (let known = -1; known !== doomed.size; ) {
    known = doomed.size;
    for (const [pid, parent, group, , , command, argument] of rows) {
      // Nomad's executors outlive a client on purpose, and only their argument still ties them to this lab.
      const isExecutor = command === "executor" && argument?.includes(`"${directory}/`);
      if (isExecutor || doomed.has(parent) || doomed.has(group)) doomed.add(pid);
    }
  }
  return rows.filter(([pid, , , state]) => doomed.has(pid) && !state.startsWith("Z")).map(([pid]) => Number(pid));
}

function removeCgroup(path) {
  for (const entry of readdirSync(path, { withFileTypes: true })) {
    if (entry.isDirectory()) removeCgroup(join(path, entry.name));
  }
  rmdirSync(path);
}

/** The kernel takes a moment to let go of what a killed process held. */
async function persist(step) {
  for (let attempt = 0; attempt < 600; attempt++) {
    try {
      if (!step()) return;
    } catch (error) {
      if (error.code === "ENOENT") return;
    }
    await sleep(50);
  }
  process.exitCode = 1;
}

process.stdout.on("error", () => {}).write("ready\n");
for await (const line of createInterface({ input: process.stdin })) {
  const [, verb, subject] = /^(\w+) (.*)/.exec(line);
  if (verb === "started") doomed.add(subject);
  if (verb === "ended") doomed.delete(subject);
  if (verb === "cgroup") cgroups.push(subject);
}

await persist(() => {
  const pids = survivors();
  for (const pid of pids) {
    try {
      process.kill(pid, "SIGKILL");
    } catch {
      // It went with its namespace.
    }
  }
  return pids.length > 0;
});
for (const path of cgroups) await persist(() => removeCgroup(path));
await persist(() => rmSync(directory, { recursive: true, force: true }));
