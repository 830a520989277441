import type { Logger } from "pino";
import { pause } from "../../../loop/pause.ts";
import { together } from "../../../loop/together.ts";
import { transact } from "../../../nftables/nft.ts";
import type { AgentReport } from "../../../protocol/agent-report.ts";
import type { EnforcementReport, HostNetwork } from "../../../protocol/enforcement-report.ts";
import type { LocalAllocation } from "../../../protocol/set-schemas.ts";
import { describeError } from "../../../util/errors.ts";
import { MultiMap } from "../../../util/multimap.ts";
import type { WorkloadNamespace } from "../../namespaces.ts";
import { watchDirectory } from "../../probes/directory.ts";
import type { Container } from "../../probes/docker-api.ts";
import { ownerOf } from "../../probes/names.ts";
import { GUARD_TABLE } from "../tables/guards.ts";
import { UNKNOWN_TASKS } from "../tables/host-tasks.ts";
import { MAX_NUMBER, NOBODY } from "../tables/marks.ts";
import { type Cgroup, Cgroups, type TaskCgroup } from "./cgroups.ts";
import { FIRST_EPHEMERAL_PORT, type Listener, Listeners } from "./listeners.ts";
import type { NodeAddresses } from "./node-addresses.ts";

/** The cgroups of one allocation's tasks that are, or may be, on the node's own network. */
export interface HostGroup {
  allocationId: string;
  /** See tables/marks.ts. */
  number: number;
  cgroups: TaskCgroup[];
}

export interface HostSituation {
  groups: HostGroup[];
  /** The cgroup above the tasks, under which one that is in no group waits. */
  parent: Cgroup | null;
  /** Who was last seen to listen on each port: an allocation's ID, or "" for the node. */
  listeners: Map<number, string>;
}

/** With no task on the node's network, its listeners matter only for the numbers that jobs declare. */
const LISTENERS_AT_REST_MS = 60_000;
/** A report names at most this many ports of the node, and of each allocation. The lowest come first. */
const MAX_PORTS = 64;
const SHARES_NETWORK = "one of its tasks is on its node's own network, with no cgroup v2 by which to govern it";
const IS_AGENT = "it is its node's agent, which counts as the node";

/** Finds the tasks on the node's own network, and tells the service what it cannot know of them. */
export class HostTasks {
  readonly #log: Logger;
  readonly #listeners = new Listeners();
  #cgroups: Cgroups | null = null;
  #numbers = new Map<string, number>();
  #groups: HostGroup[] = [];
  #containers: readonly Container[] = [];
  #listenersDueAt = 0;

  constructor(log: Logger) {
    this.#log = log;
  }

  /** As of the last `look`. */
  get groups(): HostGroup[] {
    return this.#groups;
  }

  async prepare(): Promise<void> {
    this.#cgroups = await Cgroups.find();
  }

  /** An agent that runs as a task, and has lost its saved rules, would wait for ever under the last agent's table. */
  async letOurselvesOut(): Promise<void> {
    if (this.#cgroups?.holdsUs()) await transact([`flush chain inet ${GUARD_TABLE} ${UNKNOWN_TASKS}`]).catch(() => {});
  }

  /** Calls `changed` when a task's cgroup comes or goes. */
  watch(changed: () => void, signal: AbortSignal): Promise<void> {
    const directories = this.#cgroups?.watched ?? [];
    return together(signal, [
      (scope) => pause(Number.POSITIVE_INFINITY, scope),
      ...directories.map((path) => (scope: AbortSignal) => watchDirectory(path, changed, scope)),
    ]);
  }

  look(containers: readonly Container[], namespaces: WorkloadNamespace[]): HostSituation {
    this.#containers = containers;
    const cgroups = this.#cgroups;
    const { tasks = [], parent = null } =
      cgroups?.list(containers.filter(({ networkMode }) => networkMode === "host")) ?? {};
    // The sockets of a task in its group's namespace never pass the node's hooks.
    const inNamespace = new Set(namespaces.flatMap(({ allocationId, task }) => (task === null ? allocationId : [])));
    const byAllocation = new MultiMap<TaskCgroup>();
    for (const task of tasks) {
      if (task.containerId !== null || !inNamespace.has(task.allocationId)) byAllocation.add(task.allocationId, task);
    }
    const before = this.#numbers;
    this.#numbers = new Map([...before].filter(([id]) => byAllocation.has(id)));
    this.#groups = [...byAllocation.keys()].sort().map((allocationId) => {
      const own = [...byAllocation.get(allocationId)];
      const number =
        this.#numbers.get(allocationId) ??
        (own.some((each) => cgroups?.holdsUs(each.path)) ? NOBODY : this.#free(allocationId));
      this.#numbers.set(allocationId, number);
      return { allocationId, number, cgroups: own };
    });
    const listeners = new Map<number, string>();
    for (const each of this.#listeners.found)
      if (listeners.get(each.port) !== "") listeners.set(each.port, this.#ownerOf(each));
    return { groups: this.#groups, parent, listeners };
  }

  async recheck(allocations: LocalAllocation[]): Promise<void> {
    if (performance.now() < this.#listenersDueAt && !allocations.some(({ onHost }) => onHost)) return;
    this.#listenersDueAt = performance.now() + LISTENERS_AT_REST_MS;
    await this.#listeners.refresh().catch((error: unknown) => {
      this.#log.warn({ reason: describeError(error) }, "cannot list the node's listening ports");
    });
  }

  report(
    allocations: LocalAllocation[],
    observed: AgentReport,
    node: NodeAddresses,
  ): { hostNetwork: HostNetwork; unenforced: EnforcementReport["unenforced"] } {
    const hasCgroups = this.#cgroups?.hasTasks ?? false;
    const groups = new Map(this.#groups.map((group) => [group.allocationId, group]));
    const listed = new Map(allocations.map((allocation) => [allocation.id, allocation]));
    const ports = this.#portsByOwner(false);
    const unenforced = this.#groups.flatMap(({ allocationId: id, number }) =>
      number === NOBODY ? { id, reason: IS_AGENT } : [],
    );
    const told: HostNetwork["allocations"] = [];
    for (const { id, interfaces, tasks } of observed.allocations) {
      const onHost = tasks.filter(
        (task) => task.onHost || (interfaces === null && task.interfaces === null && !task.driverNetwork?.ip),
      );
      const allocation = listed.get(id);
      if (onHost.length === 0 || allocation === undefined) continue;
      const hasOwnNetwork = interfaces !== null || tasks.some((task) => (task.interfaces ?? []).length > 0);
      const cgroups = groups.get(id)?.cgroups ?? [];
      // An `exec` task's cgroup goes a moment before Nomad says that the task has ended.
      const isToldApart = onHost.every(({ name, onHost: isContainer }) =>
        isContainer ? cgroups.some(({ task, containerId }) => task === name && containerId !== null) : hasCgroups,
      );
      const undeclared = (ports.get(id) ?? []).filter(
        (port) => !allocation.ports.some((each) => each.port === port && each.label !== ""),
      );
      if (!isToldApart && (hasCgroups || hasOwnNetwork)) unenforced.push({ id, reason: SHARES_NETWORK });
      else if (isToldApart && (hasOwnNetwork || !hasCgroups || undeclared.length > 0))
        told.push({ id, ports: undeclared });
    }
    const nodes = (all: Map<string, number[]>): number[] =>
      (all.get("") ?? []).filter((port) => port < FIRST_EPHEMERAL_PORT);
    const hostNetwork = {
      cgroups: hasCgroups,
      ownPorts: nodes(ports),
      loopbackPorts: nodes(this.#portsByOwner(true)),
      bridgeAddresses: node.onBridges,
      allocations: told,
    };
    return { hostNetwork, unenforced };
  }

  /** By allocation. The node's own are under "". */
  #portsByOwner(onLoopback: boolean): Map<string, number[]> {
    const ports = new MultiMap<number>();
    for (const each of this.#listeners.found)
      if (each.onLoopback === onLoopback) ports.add(this.#ownerOf(each), each.port);
    return new Map(
      [...ports.keys()].map((id) => [id, [...new Set(ports.get(id))].sort((a, b) => a - b).slice(0, MAX_PORTS)]),
    );
  }

  #ownerOf({ cgroups }: Listener): string {
    const container = this.#containers.find(({ id }) => cgroups.includes(id));
    const [, scope] = /nomad[^\n]*\/([\da-f-]{36})[.-]/.exec(cgroups) ?? [];
    const owner = scope ?? ownerOf(container?.name ?? "")?.allocationId ?? "";
    return this.#numbers.get(owner) === NOBODY ? "" : owner;
  }

  /** It follows from the ID where it can, so that open connections bear the same number after our restart. */
  #free(allocationId: string): number {
    const taken = new Set(this.#numbers.values());
    let number = (Number.parseInt(allocationId.slice(0, 8), 16) % MAX_NUMBER) + 1;
    for (let tries = 0; taken.has(number) && tries < MAX_NUMBER; tries++) number = (number % MAX_NUMBER) + 1;
    return number;
  }
}
