import { existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";

const ROOT = "/sys/fs/cgroup";

/** A place called `name` in every cgroup hierarchy, as [mount point, path]. */
export function cgroupsNamed(name: string): [string, string][] {
  // Version 2 gives no controllers to the children of a cgroup that has processes, so ours cannot be the parent.
  if (existsSync(join(ROOT, "cgroup.controllers"))) return [[ROOT, join(ROOT, name)]];
  const memberships = readFileSync("/proc/self/cgroup", "utf8").matchAll(/^\d+:(?:name=)?([^:]*):(.*)$/gm);
  // Beside version 1, the version 2 hierarchy is the one with no controllers. Docker puts its containers there too.
  return [...memberships]
    .map(([, controllers, own = ""]) => ({ point: join(ROOT, controllers || "unified"), own }))
    .filter(({ point }) => existsSync(point))
    .map(({ point, own }) => [point, join(point, existsSync(join(point, own)) ? own : "", name)]);
}

export function createCgroup(path: string) {
  mkdirSync(path, { recursive: true });
  // A new version 1 cpuset has no processors, and so accepts no process.
  for (const file of path.startsWith(`${ROOT}/cpuset/`) ? ["cpuset.cpus", "cpuset.mems"] : []) {
    writeFileSync(join(path, file), readFileSync(join(dirname(path), file)));
  }
}
