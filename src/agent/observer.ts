import { existsSync } from "node:fs";
import { isDeepStrictEqual } from "node:util";
import type { Logger } from "pino";
import { pause } from "../loop/pause.ts";
import { together } from "../loop/together.ts";
import { Wakeup } from "../loop/wakeup.ts";
import { nextIndex } from "../model/message.ts";
import type { AgentReport } from "../protocol/agent-report.ts";
import { Latest } from "./latest.ts";
import { groupPaths, listNamespaces, ownNamespace, type WorkloadNamespace } from "./namespaces.ts";
import { ClientStateProbe } from "./probes/client-state.ts";
import { CniResults } from "./probes/cni-results.ts";
import { ContainerProbe } from "./probes/containers.ts";
import { watchDirectory } from "./probes/directory.ts";
import type { Container } from "./probes/docker-api.ts";
import { KernelProbe, listGroups } from "./probes/kernel.ts";
import { NETNS_DIR } from "./probes/names.ts";
import { StartingContainers } from "./probes/starting.ts";
import { describeAllocations, withMasquerading } from "./report.ts";

export interface ObserverOptions {
  /** The directory that holds the Nomad client's `state.db`. */
  stateDir: string;
  dockerSocket: string;
  podmanSocket: string;
  rescanMs: number;
  log: Logger;
}

/** A network is set up in a burst of changes: one pass serves all that came during this rest. */
const REST_MS = 10;

/** Runs the probes, and puts together what they find. Both results are null until each probe has had its first try. */
export class Observer {
  readonly report = new Latest<AgentReport>();
  readonly namespaces = new Latest<WorkloadNamespace[]>();
  readonly #wakeup = new Wakeup();
  readonly starting = new StartingContainers(() => this.#wakeup.notify());
  readonly #cni = new CniResults(() => this.#wakeup.notify());
  readonly #clientState: ClientStateProbe;
  readonly #kernel: KernelProbe;
  readonly #runtimes: ContainerProbe[];

  constructor({ stateDir, dockerSocket, podmanSocket, rescanMs, log }: ObserverOptions) {
    const options = { rescanMs, log, changed: () => this.#wakeup.notify() };
    this.#clientState = new ClientStateProbe(stateDir, options);
    this.#kernel = new KernelProbe(options);
    this.#runtimes = [
      new ContainerProbe("docker", dockerSocket, options),
      new ContainerProbe("podman", podmanSocket, options),
    ];
  }

  run(signal: AbortSignal): Promise<void> {
    return together(signal, [
      (scope) => watchDirectory(NETNS_DIR, (name) => this.#kernel.invalidate(name), scope),
      ...[this.#cni, this.#clientState, ...this.#runtimes].map((probe) => (scope: AbortSignal) => probe.run(scope)),
      (scope) => this.#follow(scope),
    ]);
  }

  get containers(): Container[] {
    return this.starting.with(this.#runtimes.flatMap((runtime) => [...runtime.containers.values()]));
  }

  /** Whether Nomad may have made a namespace that is not among these. */
  async isAheadOf(namespaces: WorkloadNamespace[]): Promise<boolean> {
    if ((await Promise.all(this.#runtimes.map((runtime) => runtime.isStarting()))).includes(true)) return true;
    const paths = [
      ...listGroups().map((id) => `${NETNS_DIR}/${id}`),
      ...this.containers.flatMap((each) => ownNamespace(each) ?? []),
    ];
    // One that has been read and is not among them is the host's, or has gone.
    const isUnread = (path: string): boolean => this.#kernel.links(path) === null && existsSync(path);
    return namespaces !== this.namespaces.value || paths.some(isUnread);
  }

  async #follow(signal: AbortSignal): Promise<void> {
    const kernel = this.#kernel;
    signal.addEventListener("abort", () => kernel.stop());
    while (!signal.aborted) {
      // Taken before the kernel is read, so that no container is reported ahead of its interfaces.
      const { containers } = this;
      const stored = this.#clientState.found;
      const others = [this.#clientState, ...this.#runtimes].map(({ state }) => state.status);
      const idleMs = await kernel.refresh([
        ...containers.flatMap((container) => ownNamespace(container) ?? []),
        ...groupPaths({ groups: [], containers }).values(),
      ]);
      const probes = [kernel.state.status, ...others];
      if (!signal.aborted && probes.every((probe) => probe !== null)) {
        const findings = {
          tasks: stored?.tasks ?? [],
          containers,
          groups: kernel.groups,
          links: (path: string) => kernel.links(path),
        };
        const masqueraded = [this.#cni, ...this.#runtimes].flatMap((probe) => [...probe.masqueraded]);
        const unreadable = [...new Set(stored?.unreadable.map(({ allocationId }) => allocationId))];
        publish(this.report, {
          nodeId: stored?.nodeId ?? null,
          probes,
          allocations: withMasquerading(describeAllocations(findings), masqueraded),
          ...(unreadable.length > 0 && { unreadable }),
          ...(stored && { checks: stored.checks }),
        });
        this.namespaces.set(listNamespaces(findings, (path) => kernel.inode(path)));
      }
      await pause(REST_MS, signal);
      await this.#wakeup.wait(signal, idleMs);
    }
  }
}

/** The report's index moves only when its content does. */
export function publish(report: Latest<AgentReport>, content: Omit<AgentReport, "index">): void {
  const index = report.value?.index ?? 0;
  if (!isDeepStrictEqual(report.value, { index, ...content })) report.set({ index: nextIndex(index), ...content });
}
