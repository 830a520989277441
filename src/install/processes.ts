import { readdirSync, readFileSync, readlinkSync } from "node:fs";
import { uptime } from "node:os";
import { basename } from "node:path";

export interface Running {
  argv: string[];
  /** What its relative paths start from. */
  directory: string;
  /** In milliseconds since 1970. */
  startedAt: number;
  /** The systemd unit that it is in, if any. */
  unit: string | null;
}

/** Linux gives times to programs in hundredths of a second, whatever its own clock. */
const MS_PER_TICK = 10;

/** Null if it has ended. */
export function readProcess(pid: string): Running | null {
  const read = (name: string): string => readFileSync(`/proc/${pid}/${name}`, "utf8");
  try {
    const stat = read("stat");
    const ticks = Number(stat.slice(stat.lastIndexOf(")")).split(" ")[20]);
    return {
      argv: read("cmdline").split("\0").slice(0, -1),
      directory: readlinkSync(`/proc/${pid}/cwd`),
      startedAt: Date.now() - uptime() * 1000 + ticks * MS_PER_TICK,
      unit: /:\/system\.slice\/([^/\n]+\.service)$/m.exec(read("cgroup"))?.[1] ?? null,
    };
  } catch {
    return null;
  }
}

/**
 * The oldest process of this program that is the machine's own. A task could call itself `nomad` and name settings for
 * root to edit, so only root's processes on the machine's network count, and none that Nomad or a container runs.
 */
export function findProcess(name: string, isIt: (running: Running) => boolean = () => true): Running | null {
  const found = readdirSync("/proc").flatMap((pid) => {
    const running = /^\d+$/.test(pid) ? readProcess(pid) : null;
    return running && basename(running.argv[0] ?? "") === name && isOwn(pid) && isIt(running) ? running : [];
  });
  return found.sort((a, b) => a.startedAt - b.startedAt)[0] ?? null;
}

function isOwn(pid: string): boolean {
  const isShared = (kind: string): boolean =>
    readlinkSync(`/proc/${pid}/ns/${kind}`) === readlinkSync(`/proc/self/ns/${kind}`);
  try {
    const isRoots = /^Uid:\s+0\s/m.test(readFileSync(`/proc/${pid}/status`, "utf8"));
    const isTask = readFileSync(`/proc/${pid}/environ`, "utf8").includes("NOMAD_ALLOC_ID=");
    return isRoots && !isTask && isShared("net") && isShared("pid");
  } catch {
    return false;
  }
}

/** The values of a flag, written as `-name value`, `--name value` or `--name=value`. */
export function valuesOf(argv: string[], name: string): string[] {
  return argv.flatMap((word, at) => {
    const [, flag, value = argv[at + 1]] = /^--?([\w-]+)(?:=(.*))?$/s.exec(word) ?? [];
    return flag === name && value !== undefined ? value : [];
  });
}
