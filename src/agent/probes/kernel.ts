import { closeSync, constants, fstatSync, openSync, readdirSync, statSync } from "node:fs";
import { Retries } from "../../loop/retries.ts";
import { KERNEL_PROBE } from "../../protocol/agent-report.ts";
import { describeError } from "../../util/errors.ts";
import { IpShell, TimeoutError } from "./ip-shell.ts";
import { isNews, type KernelChange, type Link } from "./iproute.ts";
import { ALLOCATION_ID, NETNS_DIR } from "./names.ts";
import { type ProbeOptions, ProbeState } from "./probe.ts";

/** A rescan goes in steps of this many namespaces, so that news does not wait for all of it. */
const RESCAN_STEP = 10;
/** A namespace's file is made before it is mounted. After this many looks, seconds apart, it is worth a mention. */
const PATIENT_TRIES = 6;
const NEVER = Number.POSITIVE_INFINITY;

interface FollowedNamespace {
  /** Null while it is not observed. */
  links: Link[] | null;
  nsid: number | null;
  /** Tells it from another that is later mounted at the same path. Null unless it is a workload's. */
  inode: number | null;
  dueAt: number;
  retries: Retries;
  error: string | null;
}

/** Follows the addresses in network namespaces, which it knows by their paths. Its owner drives it with `refresh`. */
export class KernelProbe {
  readonly state: ProbeState;
  /** The allocations that have a namespace in NETNS_DIR. */
  groups: string[] = [];
  readonly #options: ProbeOptions;
  readonly #namespaces = new Map<string, FollowedNamespace>();
  #toRescan: FollowedNamespace[] = [];
  #rescanAt = 0;
  #shell: IpShell | null = null;
  #restartAt = 0;
  readonly #restarts = new Retries();
  /** What was told during the read under way, which may or may not have seen it. */
  #meanwhile: KernelChange[] | null = null;

  constructor(options: ProbeOptions) {
    this.state = new ProbeState(KERNEL_PROBE, options.log);
    this.#options = options;
  }

  links(path: string): Link[] | null {
    return this.#namespaces.get(path)?.links ?? null;
  }

  inode(path: string): number | null {
    return this.#namespaces.get(path)?.inode ?? null;
  }

  /** The file of this name in NETNS_DIR may now be another namespace. */
  invalidate(name: string | null): void {
    const namespace = this.#namespaces.get(`${NETNS_DIR}/${name}`);
    if (namespace) Object.assign(namespace, { dueAt: 0, retries: new Retries() });
    this.#options.changed();
  }

  /** Reads what is new or has changed, of the groups' namespaces and these. Returns the ms until it is needed again. */
  async refresh(containerPaths: readonly string[]): Promise<number> {
    if (performance.now() < this.#restartAt) return this.#restartAt - performance.now();
    let starting = true;
    try {
      const shell = await this.#liveShell();
      starting = false;
      this.groups = listGroups();
      this.#track([...this.groups.map((id) => `${NETNS_DIR}/${id}`), ...containerPaths]);
      for (const [path, namespace] of this.#namespaces) {
        if (namespace.dueAt <= performance.now()) await this.#read(shell, path, namespace);
      }
      this.#restarts.succeeded();
    } catch (error) {
      this.stop();
      const advice = starting ? " (it takes root, iproute2 and util-linux)" : "";
      const cannotWork = starting && !(error instanceof TimeoutError);
      this.state.fail(`cannot follow network namespaces: ${describeError(error)}${advice}`, cannotWork);
      const off = this.state.status?.state === "off";
      if (!off) this.#restarts.failed();
      const delayMs = off ? this.#options.rescanMs : this.#restarts.waitMs;
      this.#restartAt = performance.now() + delayMs;
      return delayMs;
    }
    this.#judge();
    let nextAt = this.#toRescan.length > 0 ? 0 : this.#rescanAt;
    for (const { dueAt } of this.#namespaces.values()) nextAt = Math.min(nextAt, dueAt);
    return nextAt - performance.now();
  }

  stop(): void {
    this.#shell?.stop(new Error("stopped"));
    this.#shell = null;
  }

  async #liveShell(): Promise<IpShell> {
    if (this.#shell?.ended) throw this.#shell.ended;
    if (this.#shell) return this.#shell;
    const shell = new IpShell((change) => {
      this.#meanwhile?.push(change);
      let news = change.nsid === null;
      for (const namespace of this.#namespaces.values()) news = markIfNews(namespace, change) || news;
      if (news) this.#options.changed();
    });
    this.#shell = shell;
    await shell.start();
    return shell;
  }

  #track(paths: string[]): void {
    const wanted = new Set(paths);
    for (const path of this.#namespaces.keys()) if (!wanted.has(path)) this.#namespaces.delete(path);
    if (performance.now() >= this.#rescanAt && this.#toRescan.length === 0) {
      this.#toRescan = [...this.#namespaces.values()];
      this.#rescanAt = performance.now() + this.#options.rescanMs;
    }
    for (const namespace of this.#toRescan.splice(0, RESCAN_STEP)) namespace.dueAt = 0;
    for (const path of wanted) {
      if (this.#namespaces.has(path)) continue;
      this.#namespaces.set(path, {
        links: null,
        nsid: null,
        inode: null,
        dueAt: 0,
        retries: new Retries(),
        error: null,
      });
    }
  }

  async #read(shell: IpShell, path: string, namespace: FollowedNamespace): Promise<void> {
    const retry = (): void => {
      namespace.retries.failed();
      namespace.dueAt = Math.min(namespace.dueAt, performance.now() + namespace.retries.waitMs);
    };
    const meanwhile: KernelChange[] = [];
    this.#meanwhile = meanwhile;
    namespace.dueAt = NEVER;
    let fd: number | undefined;
    try {
      // Held open only for the read: an open namespace would outlive its allocation, and so would its addresses.
      fd = openSync(path, constants.O_RDONLY | constants.O_NONBLOCK);
      const kind = kindOf(fd);
      const seen = kind === "workload" ? await shell.read(fd) : { nsid: null, links: kind === "host" ? [] : null };
      Object.assign(namespace, seen, { inode: kind === "workload" ? fstatSync(fd).ino : null, error: null });
      if (kind === "unmounted") retry();
      else namespace.retries.succeeded();
    } catch (error) {
      if (shell.ended) throw shell.ended;
      if ((error as NodeJS.ErrnoException).code === "ENOENT")
        Object.assign(namespace, { links: null, inode: null, error: null });
      else namespace.error = `cannot read ${path}: ${describeError(error)}`;
      retry();
    } finally {
      if (fd !== undefined) closeSync(fd);
      this.#meanwhile = null;
    }
    for (const change of meanwhile) markIfNews(namespace, change);
  }

  #judge(): void {
    const all = [...this.#namespaces];
    const error = all.find(([, namespace]) => namespace.error !== null)?.[1].error;
    const unseen = all.find(([, namespace]) => namespace.retries.failures >= PATIENT_TRIES)?.[0];
    if (error) this.state.fail(error, false);
    else this.state.ok(unseen === undefined ? null : `no namespace is mounted at ${unseen}, as the agent sees it`);
  }
}

function markIfNews(namespace: FollowedNamespace, change: KernelChange): boolean {
  const news = (change.nsid === null || change.nsid === namespace.nsid) && isNews(change, namespace.links ?? []);
  if (news) namespace.dueAt = 0;
  return news;
}

export function listGroups(): string[] {
  try {
    return readdirSync(NETNS_DIR).filter((name) => ALLOCATION_ID.test(name));
  } catch (error) {
    // Nomad makes the directory for its first group network.
    if ((error as NodeJS.ErrnoException).code === "ENOENT") return [];
    throw error;
  }
}

function kindOf(fd: number): "workload" | "host" | "unmounted" {
  const { dev, ino } = fstatSync(fd);
  const own = statSync("/proc/self/ns/net");
  if (dev !== own.dev) return "unmounted";
  return ino === own.ino || ino === initNamespace() ? "host" : "workload";
}

/** The host's namespace when the agent runs in another. Seeing it takes a privilege that the agent can do without. */
function initNamespace(): number | null {
  try {
    return statSync("/proc/1/ns/net").ino;
  } catch {
    return null;
  }
}
