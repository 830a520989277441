import type { Logger } from "pino";
import { pause } from "../loop/pause.ts";
import { together } from "../loop/together.ts";
import { Wakeup } from "../loop/wakeup.ts";
import type { AgentReport } from "../model/agent-report.ts";
import { ClientStateProbe } from "./client-state.ts";
import { ContainerProbe } from "./containers.ts";
import { watchDirectory } from "./directory.ts";
import { KernelProbe, NETNS_DIR } from "./kernel.ts";
import { describeAllocations, ownNamespace } from "./report.ts";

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

/** Runs the probes. From when each has had its first try, it calls `publish` whenever the report may have changed. */
export function observe(
  { stateDir, dockerSocket, podmanSocket, rescanMs, log }: ObserverOptions,
  publish: (report: Omit<AgentReport, "index">) => void,
  signal: AbortSignal,
): Promise<void> {
  const wakeup = new Wakeup();
  const options = { rescanMs, log, changed: () => wakeup.notify() };
  const clientState = new ClientStateProbe(stateDir, options);
  const kernel = new KernelProbe(options);
  const runtimes = [
    new ContainerProbe("docker", dockerSocket, options),
    new ContainerProbe("podman", podmanSocket, options),
  ];

  const report = async (scope: AbortSignal): Promise<void> => {
    scope.addEventListener("abort", () => kernel.stop());
    while (!scope.aborted) {
      // Taken before the kernel is read, so that no container is reported ahead of its interfaces.
      const containers = runtimes.flatMap((runtime) => [...runtime.containers.values()]);
      const { tasks } = clientState;
      const others = [clientState, ...runtimes].map(({ health }) => health.status);
      const idleMs = await kernel.refresh(containers.flatMap((container) => ownNamespace(container) ?? []));
      const probes = [kernel.health.status, ...others];
      if (!scope.aborted && probes.every((probe) => probe !== null)) {
        const groups = new Map(kernel.groups.map((id) => [id, `${NETNS_DIR}/${id}`]));
        const allocations = describeAllocations({ tasks, containers, groups, links: (path) => kernel.links(path) });
        publish({ probes, allocations });
      }
      await pause(REST_MS, scope);
      await wakeup.wait(scope, idleMs);
    }
  };
  return together(signal, [
    (scope) => watchDirectory(NETNS_DIR, (name) => kernel.invalidate(name), scope),
    ...[clientState, ...runtimes].map((probe) => (scope: AbortSignal) => probe.run(scope)),
    report,
  ]);
}
