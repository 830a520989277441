import { closeSync, existsSync, fstatSync, openSync, readdirSync, readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { transact } from "../../../nftables/nft.ts";
import type { Container } from "../../probes/docker-api.ts";
import { ownerOf, scopeOwner } from "../../probes/names.ts";

// The version 2 cgroups of Nomad's tasks.

export interface Cgroup {
  /** Its depth in the hierarchy. */
  level: number;
  inode: number;
  /**
   * What stands for it in a rule. nft takes only a path, and fails if the cgroup has gone by the time that it loads the
   * rule. So this leads to a descriptor that we hold, which also keeps a task's name out of the ruleset.
   */
  handle: string;
}

export interface TaskCgroup extends Cgroup {
  allocationId: string;
  /** Under the hierarchy's root. */
  path: string;
  /** Null for the scope that Nomad makes. It makes one for a container too, which is not in it. */
  containerId: string | null;
  task: string;
}

export const SLICE = "nomad.slice";
const TASK_SLICES = ["share.slice", "reserve.slice"].map((name) => join(SLICE, name));
/** Where Docker and Podman put a container, with systemd and without. */
const CONTAINER_PATHS = (id: string): string[] => [
  `system.slice/docker-${id}.scope`,
  `docker/${id}`,
  `${SLICE}/libpod-${id}.scope`,
  `${SLICE}/libpod-${id}`,
  `machine.slice/libpod-${id}.scope`,
  `libpod_parent/libpod-${id}`,
];

export class Cgroups {
  readonly #mount: string;
  /** The path of the mount's root in the hierarchy. */
  readonly #root: string;
  #open = new Map<string, Cgroup & { fd: number }>();

  constructor(mount: string, root: string) {
    this.#mount = mount;
    this.#root = root;
  }

  /** Null if the node has no version 2 hierarchy, or if its nft or its kernel cannot match a socket by cgroup. */
  static async find(): Promise<Cgroups | null> {
    const [, root, mount] =
      /^\S+ \S+ \S+ (\S+) (\S+) .* - cgroup2 /m.exec(readFileSync("/proc/self/mountinfo", "utf8")) ?? [];
    // From inside a cgroup namespace, the levels of cgroups outside it cannot be written.
    if (root === undefined || mount === undefined || root.includes("..")) return null;
    const trial = [
      "add table inet trial",
      "add chain inet trial c",
      'add rule inet trial c socket cgroupv2 level 1 "."',
    ];
    return transact(trial, undefined, ["--check"]).then(
      () => new Cgroups(mount, root),
      () => null,
    );
  }

  /** Nomad's tasks have cgroups here only if this is the node's one hierarchy. */
  get hasTasks(): boolean {
    return existsSync(join(this.#mount, SLICE));
  }

  get watched(): string[] {
    return TASK_SLICES.map((slice) => join(this.#mount, slice));
  }

  /** Whether our own process is in this cgroup, or else in that of any task, as when the agent runs as a Nomad job. */
  holdsUs(path = SLICE): boolean {
    const [, own = ""] = /^0::(.*)$/m.exec(readFileSync("/proc/self/cgroup", "utf8")) ?? [];
    return `${own}/`.startsWith(join(this.#root, path, "/"));
  }

  /** Those of every task's scope, and of these containers. The handles of the last call's that have gone are closed. */
  list(containers: readonly Container[]): { tasks: TaskCgroup[]; parent: Cgroup | null } {
    const before = this.#open;
    this.#open = new Map();
    const at = (path: string): Cgroup | null => {
      const inode = statSync(join(this.#mount, path), { throwIfNoEntry: false })?.ino;
      const known = before.get(path);
      const cgroup =
        known !== undefined && known.inode === inode ? known : inode === undefined ? null : this.#openAt(path);
      if (cgroup !== null) this.#open.set(path, cgroup);
      return cgroup && { level: cgroup.level, inode: cgroup.inode, handle: cgroup.handle };
    };
    const scopes = TASK_SLICES.flatMap((slice) =>
      namesIn(join(this.#mount, slice)).map((name) => ({
        owner: scopeOwner(name),
        containerId: null,
        path: join(slice, name),
      })),
    );
    const ofContainers = containers.flatMap(({ id, name }) =>
      CONTAINER_PATHS(id).map((path) => ({ owner: ownerOf(name), containerId: id, path })),
    );
    const tasks = [...scopes, ...ofContainers].flatMap(({ owner, ...rest }) => {
      const cgroup = owner?.task ? at(rest.path) : null;
      return cgroup && owner?.task ? { ...cgroup, ...rest, allocationId: owner.allocationId, task: owner.task } : [];
    });
    const parent = at(SLICE);
    for (const [path, cgroup] of before) if (this.#open.get(path) !== cgroup) closeSync(cgroup.fd);
    return { tasks, parent };
  }

  #openAt(path: string): (Cgroup & { fd: number }) | null {
    let fd: number;
    try {
      fd = openSync(join(this.#mount, path), "r");
    } catch (error) {
      if (["ENOENT", "ENODEV"].includes((error as NodeJS.ErrnoException).code ?? "")) return null;
      throw error;
    }
    const level = join(this.#root, path).split("/").filter(Boolean).length;
    // nft reads a path from /sys/fs/cgroup.
    return { fd, level, inode: fstatSync(fd).ino, handle: `../../../proc/${process.pid}/fd/${fd}` };
  }
}

function namesIn(directory: string): string[] {
  return existsSync(directory) ? readdirSync(directory) : [];
}
